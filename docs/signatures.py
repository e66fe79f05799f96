"""Gives each record its true signature in the API reference, and a table of all its fields.

Read from the source alone, each default would be the call that declares its field.
"""

import inspect
from typing import Any

import griffe

import diffphys
from diffphys.scene.schema import Record


class RecordSignatures(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        attributes = []
        for name in diffphys.__all__:
            record = getattr(diffphys, name)
            if isinstance(record, type) and issubclass(record, Record):
                documented = pkg[name].final_target
                _describe(documented, inspect.signature(record.__init__))
                attributes += documented.attributes.values()
        for attribute in attributes:  # those without a docstring are not shown
            attribute.docstring = None


def _describe(record: griffe.Class, signature: inspect.Signature) -> None:
    parameters = griffe.Parameters(*map(_parameter, signature.parameters.values()))
    record.set_member("__init__", griffe.Function("__init__", parameters=parameters))
    meanings = {
        name: member.docstring.value
        for owner in reversed([record, *record.mro()])
        for name, member in owner.members.items()
        if member.docstring
    }
    rows = [f"    {name}: {meanings[name]}" for name in signature.parameters if name in meanings]
    if rows:
        record.docstring.value += "\n\nArgs:\n" + "\n".join(rows)


def _parameter(given: inspect.Parameter) -> griffe.Parameter:
    default = None if given.default is given.empty else repr(given.default)
    kind = griffe.ParameterKind[given.kind.name.lower()]
    return griffe.Parameter(given.name, kind=kind, default=default)
