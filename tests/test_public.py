"""The public names and their signatures, which no release may take back.

After adding to them, run `python tests/test_public.py` and check that its change only adds.
"""

import inspect
from pathlib import Path

import typer

import diffphys as dp
from diffphys.cli.main import app

PINNED = Path(__file__).with_name("public.txt")
MEMBERS = {
    "Animation": "at",
    "Destructible": "fracture",
    "JointSpace": "control positions set velocities",
    "Params": "cloth_substeps dt names parts replace select",
    "Ragdoll": "control parts pose values",
    "Robot": "parts",
    "Skeleton": "in_world index rest",
    "State": "names replace select",
    "Trajectory": "final names params world",
}


def shown(name, thing):
    if isinstance(thing, type) and issubclass(thing, Exception):
        return f"{name}: {thing.__base__.__name__}"
    if not callable(thing) or thing in (dp.State, dp.Params):
        return name
    if isinstance(thing, type) and not hasattr(thing, "_fields"):
        given = list(inspect.signature(thing.__init__).parameters.values())[1:]
    else:
        given = inspect.signature(thing).parameters.values()
    bare = inspect.Signature([own.replace(annotation=own.empty) for own in given])
    return f"{name}{bare}"


def public():
    for prefix, module in (("", dp), ("rotations.", dp.rotations), ("view.", dp.view)):
        yield from (shown(prefix + name, getattr(module, name)) for name in module.__all__)
    for kind, members in MEMBERS.items():
        yield from (shown(f"{kind}.{m}", getattr(getattr(dp, kind), m)) for m in members.split())
    for name, command in typer.main.get_command(app).commands.items():
        yield f"diffphys {name} " + " ".join(option.opts[0] for option in command.params)


def test_public_names_and_signatures_are_as_pinned():
    assert list(public()) == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in public()))
