"""Building a scene: from parts to a state and params."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from diffphys.rigid.reset import reset
from diffphys.rigid.state import with_derived_values
from diffphys.scene.errors import DiffphysError, located, suggestion, warn
from diffphys.scene.keyframe import Keyframe
from diffphys.scene.named_pytree import split_name
from diffphys.scene.parts import WORLD, Part, Parts, Preset
from diffphys.scene.schema import Numbers
from diffphys.scene.settings import Settings
from diffphys.scene.state import Params, State, state_layout
from diffphys.scene.system import SYSTEMS, System
from diffphys.simulation.parameters import make_params, with_systems


def build(
    *parts: Part | Preset | Iterable[Any], keyframe: str | None = None, **settings: Any
) -> tuple[State, Params]:
    """Check a scene, and return its starting state and its parameters.

    Args:
        parts: bodies, planes, springs, joints and so on, or lists of them.
        keyframe: the name of a `Keyframe` among the parts, whose values the scene starts with.
        settings: `dt` (1/240 s), `substeps` (4), `gravity` ((0, 0, -9.81) m/s^2), `integrator`
            ("verlet"), `contact` ("impulse", "penalty", "barrier", "soft" or "pyramidal"),
            `sweeps`, `contact_budget`, `restitution_threshold` (0.05 m/s), `contact_stiffness`
            (N/m), `contact_damping` (N s/m), `contact_dissipation` (s/m), `contact_margin` (m),
            `gradient_margin` (none, or m), `cloth_substeps` and `backend` ("auto", "native" or
            "xla"). Those with no default here are chosen for the scene. There is no dissipation
            unless it is given.
    """
    chosen = Settings(**settings).checked()
    checked = [part.checked() for part in _flatten(parts)]
    values = _keyframe_values(keyframe, [part for part in checked if isinstance(part, Keyframe)])
    physical = (part for part in checked if not isinstance(part, Keyframe))
    given = _by_name(own for part in physical for own in _expand(part, chosen))
    complete = {name: _complete(part, given, chosen) for name, part in given.items()}
    if not any(part._state_fields for part in complete.values()):
        raise DiffphysError("The scene has no body, cloth or fluid. Add at least one.")
    params = _params(chosen, complete)
    for text in (text for s in params._static.systems for text in s.build_warnings(complete)):
        warn(text)
    state = _initial_state(complete, params)
    with located(f'keyframe "{keyframe}"'):
        return with_values(state, params, values)


def with_values(state: State, params: Params, values: Mapping[str, Any]) -> tuple[State, Params]:
    """Check and set values of the state and the params, which must not be traced."""
    if any(isinstance(value, dict) for value in values.values()):
        raise DiffphysError('needs lines like "elbow.angle" = 0.5, with the name in quotes.')
    state_values = {n: v for n, v in values.items() if n in state}
    rules = dict(params._static.rules)
    for name in (name for name in values if name not in state_values):
        params = params.replace({name: values[name]})
        base = split_name(name)[0]
        rules[base].check(base, np.asarray(params[base]))
    for name, value in state_values.items():
        Numbers(shapes=None).check(name, value)
    return reset(state, params, state_values) if state_values else state, params


def _keyframe_values(name: str | None, keyframes: list[Keyframe]) -> dict[str, Any]:
    known = dict.fromkeys(own.name for own in keyframes)
    if name is not None and name not in list(known):
        raise DiffphysError(f'There is no keyframe "{name}". {suggestion(name, known)}')
    return {key: v for own in keyframes if own.name == name for key, v in own.values.items()}


def _flatten(parts: Iterable[Any]) -> Iterator[Part]:
    for part in parts:
        if isinstance(part, Part):
            yield part
        elif isinstance(part, Preset):
            yield from _flatten(part.checked().parts())
        elif isinstance(part, list | tuple | Iterator):
            yield from _flatten(part)
        else:
            raise DiffphysError(
                f"build takes parts such as Body, Plane and Spring, or lists of them, not {part!r}."
            )


def _systems_of(part: Part) -> list[type[System[Any]]]:
    systems = [system for system in SYSTEMS.values() if isinstance(part, system.parts)]
    if not systems:
        raise DiffphysError(f"{part.label}: no registered system takes a {type(part).__name__}.")
    return systems


def _expand(part: Part, settings: Settings) -> Sequence[Part]:
    """Expand a part by the last system that takes it, which is the one for its own subclass."""
    return _systems_of(part)[-1].expand(part, settings)


def _by_name(parts: Iterable[Part]) -> Parts:
    named: dict[str, Part] = {}
    for part in parts:
        name = vars(part)["name"]
        if name == WORLD or name in named:
            holder = f"a {named[name].kind}" if name in named else "the world itself"
            raise DiffphysError(
                f'{part.label}: the name "{name}" is already used by {holder}. '
                "Give each part a name of its own."
            )
        named[name] = part
    return named


def _complete(part: Part, parts: Parts, settings: Settings) -> Part:
    for system in _systems_of(part):
        part = system.complete(part, parts, settings)
    return part


def _params(settings: Settings, parts: Parts) -> Params:
    params, chosen = make_params(settings, parts), settings
    for system in params._static.systems:
        chosen = system.default_settings(params, chosen)
    if chosen is not settings:
        params = make_params(chosen, parts)
    return with_systems(params, [s.refine(params, chosen) for s in params._static.systems])


def _initial_state(parts: Parts, params: Params) -> State:
    layout = state_layout(params._static)
    state = State(
        layout, {table.key: jnp.asarray(np.zeros(table.shape)) for table in layout.tables}
    )
    for system in params._static.systems:
        state = system.initialize(parts, state, params)
    return with_derived_values(state, params)
