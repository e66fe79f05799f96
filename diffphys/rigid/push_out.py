"""Moving bodies out of deep overlaps, by a pseudo-velocity that is never added to their own.

This is the method of split impulses (Catto 2006). The position pass removes only shallow overlap,
because the velocity pass cannot take back a fast push at points that have since moved.
"""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffphys.backend.operations import any_world, remat
from diffphys.math import safe_math
from diffphys.math.vectors import Quat, select
from diffphys.rigid.bodies import Bodies, Motion, displace
from diffphys.rigid.impact_participant import ImpactParticipant
from diffphys.rigid.solver import gauss_seidel

MAX_SHIFT, MAX_ROTATION = 0.1, 0.05
"""The largest displacement of a body in one substep, in units of its thickness and in rad. Bodies
that are wedged would otherwise be moved by many times their overlap."""


def push_out(
    bodies: Bodies,
    dynamic: np.ndarray,
    h: float,
    systems: Mapping[str, ImpactParticipant[Any, Any, Any]],
    data: Mapping[str, Any],
    start: Motion,
    motion: Motion,
) -> Motion:
    """Displace `motion` to lessen the overlaps in `data`, which is from the pose `start`."""
    flags = [own for n, s in systems.items() if (own := s.overlaps(data[n])) is not None]
    if not flags:
        return motion
    needed = reduce(jnp.logical_or, flags)

    @remat
    def displaced() -> Motion:
        at_rest = start._replace(velocity=jax.tree.map(jnp.zeros_like, start.velocity))
        constraints = {name: own.push_out(at_rest, data[name]) for name, own in systems.items()}
        shift, rotation = gauss_seidel.solve(bodies, dynamic, at_rest, constraints).change.times(h)
        reach = jnp.where(bodies.thickness > 0, MAX_SHIFT * bodies.thickness, jnp.inf)
        excess = jnp.maximum(shift.length() / reach, rotation.length() / MAX_ROTATION)
        scale = 1 / safe_math.at_least(excess.max(0, keepdims=True), 1.0)
        turn = Quat.exp_small(motion.axes.apply_transposed(rotation * scale))
        spin = Quat.exp_small(rotation * scale).rotate(motion.velocity.angular)  # keeps the energy
        moved = displace(bodies, motion, shift * scale, turn)
        moved = moved._replace(velocity=motion.velocity._replace(angular=spin))
        return select(needed[None], moved, motion)

    return jax.lax.cond(any_world(needed), displaced, lambda: motion)
