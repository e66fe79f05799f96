"""The sum of all that pushes on the bodies."""

from collections.abc import Sequence
from functools import reduce

from jax import Array

from diffphys.dynamics.bodies import Motion, Spatial, acceleration
from diffphys.dynamics.springs import spring_load
from diffphys.dynamics.system import System, Touch
from diffphys.simulation.controls import Control, added, control_load
from diffphys.simulation.functions import user_forces
from diffphys.simulation.joints.derive import efforts
from diffphys.simulation.model import Model
from diffphys.simulation.packing import as_seen
from diffphys.simulation.state import State
from diffphys.simulation.worlds import each_world


def accelerate(
    model: Model,
    systems: Sequence[System],
    control: Control,
    state: State,
    motion: Motion,
    touches: Sequence[Touch],
) -> Spatial:
    """The acceleration of every body, without impulses. `state` supplies the time."""
    topology = model.topology
    control = _with_forces(model, control, state, motion)
    loads = [control_load(topology, control, motion.position.x.dtype)]
    if model.springs:
        loads.append(spring_load(model.springs, model.bodies, motion))
    if model.joints and topology.structure:
        effort = efforts(topology.structure, control, light=False)
        loads.append(None if effort is None else model.joints.load(touches[-1], effort))
    loads += [system.load(motion, touch) for system, touch in zip(systems, touches, strict=True)]
    present = [load for load in loads if load]
    if model.pieces and present:
        present = [model.pieces.summed(reduce(Spatial.plus, present))]
    return acceleration(model.bodies, motion, present, model.gravity)


def light_efforts(model: Model, control: Control, state: State, motion: Motion) -> Array | None:
    """On the joints of massless bodies."""
    structure = model.topology.structure
    if structure is None or not structure.light.any():
        return None
    return efforts(structure, _with_forces(model, control, state, motion), light=True)


def _with_forces(model: Model, control: Control, state: State, motion: Motion) -> Control:
    if not model.topology.forces:
        return control
    return added(control, each_world(user_forces, as_seen(model, state, motion), model.params))
