"""Barrier contact with restitution: a point that reaches the margin has an impact there."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from diffphys.collision.manifold import FAR
from diffphys.rigid.bodies import Motion
from diffphys.rigid.impact_participant import Gaps
from diffphys.systems.contact.barrier import BarrierContact
from diffphys.systems.contact.impulse import ImpulseContact
from diffphys.systems.contact.points import closing_speed
from diffphys.systems.contact.rows import ContactPoseData
from diffphys.systems.contact.solver import ContactProblem


@dataclass(frozen=True)
class BouncingBarrierContact(BarrierContact, ImpulseContact):
    """It has the impacts of impulse contact, and the passes of the barrier.

    A pair without restitution has no impacts, and meets the barrier alone.
    """

    def gaps(self, motion: Motion, data: ContactPoseData, moved: bool) -> Gaps:
        gaps = super().gaps(motion, data, moved)
        gap = jnp.where(_bounces(data), gaps.gap - self._margin(data), FAR)
        return gaps._replace(gap=gap, closing=gaps.closing * _bounces(data))

    def overlaps(self, data: ContactPoseData) -> None:
        return None

    def _implicit_problem(
        self, motion: Motion, data: ContactPoseData, span: Array
    ) -> ContactProblem:
        """The barrier leaves a point alone until its impact, as slowing it would weaken that."""
        closing = closing_speed(data.slots, data.contacts.points, motion)
        incoming = _bounces(data) & ~data.memory.loaded & (closing > self.threshold)
        problem = super()._implicit_problem(motion, data, span)
        return problem._replace(active=problem.active & ~incoming)


def _bounces(data: ContactPoseData) -> Array:
    restitution = data.slots.material.restitution
    assert restitution is not None
    return restitution > 0
