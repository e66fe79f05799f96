"""Drawing each contact point as a cross with its normal."""

from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
from jax import Array

from diffphys.geometry.drawing import Lines
from diffphys.rigid.model import Model, in_each_world
from diffphys.rigid.state import unpack_motion
from diffphys.rigid.visual import Canvas, Visual
from diffphys.scene.fields import POSE
from diffphys.scene.state import Params, State
from diffphys.scene.system import System
from diffphys.systems.contact.model import ContactModel
from diffphys.systems.contact.observables import contact_points
from diffphys.systems.contact.state import with_all_pairs
from diffphys.systems.contact.structure import ContactStructure

COLOUR = (235, 30, 150)
MAX_GAP = 1e-3
"""The widest gap that is drawn as a contact, in m."""


@dataclass(frozen=True)
class ContactVisual(Visual):
    system: System[ContactModel | None]
    structure: ContactStructure

    def lines(self, canvas: Canvas) -> list[Lines]:
        if not canvas.contacts:
            return []
        frames, size = canvas.frames, canvas.size
        poses = dict(zip(POSE, (frames.position, frames.orientation), strict=True))
        gap, point, normal = jax.device_get(
            _contact_points(self, canvas.state, frames.params, poses)
        )
        nearest = np.argsort(gap, axis=1)[:, : (gap < MAX_GAP).sum(1).max(), None]
        point = np.where(gap[..., None] < MAX_GAP, point, np.nan)
        point, normal = (np.take_along_axis(v, nearest, axis=1) for v in (point, normal))
        cross = [(point - arm, point + arm) for arm in np.eye(3) * size / 4]
        return [
            Lines(COLOUR, np.stack(ends, axis=2))
            for ends in [(point, point + size * normal), *cross]
        ]


@partial(jax.jit, static_argnums=0)
def _contact_points(
    visual: ContactVisual, state: State, params: Params, poses: dict[str, Array]
) -> tuple[Array, ...]:
    """The gap, position and normal of every contact point, in each frame of `poses`."""

    def find(model: Model, state: State) -> tuple[Array, ...]:
        contact = model.arrays(visual.system)
        assert contact
        state = with_all_pairs(visual.structure, state)
        points = contact_points(contact, model, unpack_motion(state, model.bodies), state)
        return points.gaps, points.points.array, points.normals.array

    return jax.lax.map(lambda pose: in_each_world(find, params, state._with(pose)), poses)
