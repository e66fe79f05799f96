"""A simulation that advances one frame at a time, with values that sliders and the mouse change."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from diffphys.rigid.reset import reset
from diffphys.rigid.visual import Frames, SliderSpec, visuals
from diffphys.scene.errors import DiffphysError, located
from diffphys.scene.named_pytree import check_index, split_name
from diffphys.scene.schema import Numbers
from diffphys.scene.state import Params, State
from diffphys.scene.trajectory import Trajectory
from diffphys.simulation.observables import check_readable, read
from diffphys.simulation.rollout import rollout
from diffphys.view.frames import POSE_FIELDS, frames_from_state

FRAME_TIME = 1 / 30
PULL_FREQUENCY = 10.0
"""Of the critically damped spring by which the mouse pulls a body, in rad/s."""
MAX_READY_BODIES = 100
"""Up to this many bodies, all have a force as an input, so that pulling one does not recompile."""


class LiveSimulation:
    """The sliders' values are traced arguments, so moving a slider does not recompile."""

    def __init__(self, state: State, params: Params, sliders: Mapping[str, Any]) -> None:
        if not isinstance(sliders, Mapping) or state._leading() or params._leading():
            raise DiffphysError("The live viewer takes one world, and a dict of bounds by name.")
        self.start, self.params = state, params
        self.steps = max(1, round(FRAME_TIME / params.dt))
        self.sliders = _sliders(state, params, sliders)
        self.values = {
            name: min(max(own.start, own.low), own.high) for name, own in self.sliders.items()
        }
        topology = params._static
        self.pullable = [b.name for b in topology.bodies if f"{b.name}.force" in topology.controls]
        self.pull: tuple[str, np.ndarray] | None = None
        """A body, and the position towards which it is pulled."""
        self.restart()

    def restart(self) -> None:
        self.state = reset(self.start, self._params(), self._slider_values("state"))

    def advance(self) -> None:
        params, control = self._params(), self._slider_values("control")
        self.state = _advance(self.steps, self.state, params, control, self._forces(params))

    def preview(self) -> Trajectory:
        """The poses from which the camera is placed.

        They are those of the first second, and again with each slider of the state at either end.
        """
        own, states = self.values, []
        ends = [{n: end} for n in self._slider_values("state") for end in self.sliders[n][:2]]
        for change in [{}, *ends]:
            self.values = own | change
            self.restart()
            for _ in range(round(1 / FRAME_TIME)):
                states.append(jax.device_get(self.state))
                self.advance()
        self.values = own
        self.restart()
        names = [name for name in self.state if name.endswith(POSE_FIELDS)]
        channels = {name: [state[name] for state in states] for name in names}
        return Trajectory(np.arange(len(states)) * FRAME_TIME, channels)

    def current_frame(self) -> Frames:
        return frames_from_state(self.state, self._params())

    def _params(self) -> Params:
        return self.params.replace(self._slider_values("parameter"))

    def _slider_values(self, kind: str) -> dict[str, Any]:
        """The values of the sliders of one kind: "parameter", "control" or "state"."""

        def kind_of(name: str) -> str:
            is_control = split_name(name)[0] in self.params._static.controls
            return "parameter" if name in self.params else "control" if is_control else "state"

        return {name: np.array(v) for name, v in self.values.items() if kind_of(name) == kind}

    def _forces(self, params: Params) -> dict[str, np.ndarray]:
        ready = self.pullable if len(self.pullable) <= MAX_READY_BODIES else []
        forces = {f"{name}.force": np.zeros(3) for name in ready}
        if self.pull:
            body, goal = self.pull
            mass, position, velocity = (
                np.asarray(read(self.state, params, f"{body}.{field}"), float)
                for field in ("mass", "position", "velocity")
            )
            rate = min(PULL_FREQUENCY, 0.5 / (self.steps * params.dt))  # stable for a long frame
            forces[f"{body}.force"] = mass * rate * (rate * (goal - position) - 2 * velocity)
        return forces


@partial(jax.jit, static_argnums=0)
def _advance(
    steps: int, state: State, params: Params, control: dict[str, Array], forces: dict[str, Array]
) -> State:
    added = Partial(lambda forces, _: forces, forces)
    return rollout(state, params, steps, controls=control, policy=added, record=[]).final


def _sliders(state: State, params: Params, given: Mapping[str, Any]) -> dict[str, SliderSpec]:
    """The sliders that the scene's systems offer, and then the user's."""
    offered = {name: own for visual in visuals(params) for name, own in visual.sliders().items()}
    sliders = {name: own for name, own in offered.items() if own.drives not in given}
    for name, bounds in given.items():
        with located(f'slider "{name}"'):
            low, high = _checked_bounds(state, params, name, bounds)
        stored = float(read(state, params, name)) if name in params or name in state else 0.0
        sliders[name] = offered.get(name, SliderSpec(low, high, stored))._replace(
            low=low, high=high
        )
    return sliders


def _checked_bounds(state: State, params: Params, name: str, bounds: Any) -> tuple[float, float]:
    base = split_name(name)[0]
    controls = params._static.controls
    check_readable(state, params, name, *controls)
    if name in state or name in params:
        shape = (state if name in state else params)._shape(name)
    elif base in controls:
        shape = controls[base][len(check_index(name, controls[base])) :]
    else:
        raise DiffphysError("it is a readout, but must be a parameter, a control or in the state.")
    if shape:
        raise DiffphysError(f'it is several numbers. Name one, as in "{name}[0]".')
    rule = dict(params._static.rules).get(base, Numbers())
    both = Numbers(rule.unit, ((2,),), rule.low, rule.high, rule.positive)
    low, high = both.check("its range", bounds).tolist()
    if low >= high:
        raise DiffphysError(f"low is {low:g}, but must be below high, {high:g}.")
    return low, high
