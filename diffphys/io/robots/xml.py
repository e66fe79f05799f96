"""An XML reader that keeps line numbers for errors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.parsers import expat

import numpy as np

from diffphys.scene.atomic_io import decode, read_bytes
from diffphys.scene.errors import DiffphysError, quoted

MAX_DEPTH = 200


@dataclass(eq=False)
class Element:
    tag: str
    attributes: dict[str, str]
    location: str
    """The element's line."""
    children: list["Element"] = field(default_factory=list)

    @property
    def label(self) -> str:
        name = f' "{self.attributes["name"]}"' if "name" in self.attributes else ""
        return f"{self.location}: <{self.tag}>{name}"

    def error(self, message: str) -> DiffphysError:
        return DiffphysError(f"{self.label}: {message}")

    def all(self, *tags: str) -> list["Element"]:
        return [child for child in self.children if child.tag in tags]

    def child(self, tag: str) -> "Element":
        """The first child with this tag, or an empty element if there is none."""
        return next(iter(self.all(tag)), Element(tag, {}, self.location))

    def has(self, name: str) -> bool:
        return name in self.attributes

    def text(self, name: str, default: str | None = None) -> str:
        if self.has(name):
            return self.attributes[name]
        if default is None:
            raise self.error(f"{name} is missing.")
        return default

    def choice(self, name: str, *words: str) -> str:
        """An attribute that must be one of `words`. The first word is the default."""
        if (word := self.text(name, words[0])) not in words:
            raise self.error(f'{name} is "{word}", but must be one of {quoted(words)}.')
        return word

    def numbers(
        self, name: str, default: Any = None, counts: Sequence[int] | None = None
    ) -> np.ndarray:
        """An attribute's numbers. Their count must be in `counts`, or else match the default's."""
        if default is not None and not self.has(name):
            return np.array(default, float)
        text, counts = self.text(name), counts or [len(default)]
        try:
            values = np.array(text.split(), float)
        except ValueError:
            values = np.array([np.nan])
        if len(values) not in counts or not np.isfinite(values).all():
            count = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
            raise self.error(f'{name} is "{text}", but must be {count} finite numbers.')
        return values

    def number(self, name: str, default: float | None = None) -> float:
        return float(self.numbers(name, None if default is None else [default], [1])[0])

    def direction(self, name: str, default: Any) -> np.ndarray:
        vector = self.numbers(name, default)
        if not vector.any():
            raise self.error(f"{name} has no length.")
        return vector / np.linalg.norm(vector)


def xml_text(path: Path) -> str:
    """The text of a file, which is Unicode unless its declaration names another encoding."""
    content = read_bytes(path)
    declared = re.match(rb"""\s*<\?xml[^>]*encoding=["']((?!utf)[\w-]+)""", content, re.IGNORECASE)
    return (
        decode(content, declared[1].decode() if declared else None).rstrip().rstrip("\0").lstrip()
    )


def parse_xml(text: str) -> Element:
    parser, stack = expat.ParserCreate(), [Element("", {}, "")]

    def start(tag: str, attributes: dict[str, str]) -> None:
        element = Element(tag, attributes, f"line {parser.CurrentLineNumber}")
        if tag.startswith("xacro:"):
            raise element.error("this is a xacro file. Expand it with xacro first.")
        if len(stack) > MAX_DEPTH:
            raise element.error(f"elements nest over {MAX_DEPTH} deep.")
        stack[-1].children.append(element)
        stack.append(element)

    def reject_entity(name: str, *_: Any) -> None:
        raise DiffphysError(
            f'declares the entity "{name}". Entities are not expanded: write it out.'
        )

    parser.StartElementHandler, parser.EntityDeclHandler = start, reject_entity
    parser.EndElementHandler = lambda _: stack.pop()
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise DiffphysError(f"is not valid XML: {error}.") from None
    return stack[0].children[0]
