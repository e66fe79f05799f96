"""Adaptive damping against the instability that geometric stiffness causes in a taut chain.

Tension makes a light link oscillate sideways, like a string. When a heavy load snaps the chain
taut, that oscillation is faster than a substep can resolve, and it gains energy without bound. So
it is damped once it is too fast, an idea like that of Andrews, Teichmann and Kry (2017). The
energy that the damper takes is given back to the whole mechanism (`energy.py`).

The measure of speed is (h ω)^2, for an oscillation of angular frequency ω. It equals h^2 times the
tension times the lever, over the inertia about the axis.
"""

import jax.numpy as jnp
from jax import Array

from diffphys.math.indexing import gather, scatter_min
from diffphys.math.vectors import Vec3
from diffphys.systems.joints.kinematic_tree import KinematicForest

THRESHOLD = 0.015
"""The (h ω)^2 above which an axis is damped, in a tree that does not spin."""
SPIN_ALLOWANCE, MAX_SPIN_ALLOWANCE = 6.0, 0.025
"""A whip's tension comes from spin, which a substep can resolve. So the threshold rises by the
first number times (h spin)^2 of the tree's fastest link, but by no more than the second."""
DAMPING = 3.0
"""The damper's gain for each unit of inertia, and of (h ω)^2 above the threshold."""


def damper_gains(
    forest: KinematicForest, lever: Vec3, inertia: Array, spin: Vec3, reaction: Vec3, h: float
) -> Array:
    """The gain of each axis's damper in a pass, `(axes, worlds)`.

    `lever` and `inertia` are those of each axis's own link, `spin` is each body's angular velocity,
    and `reaction` is the linear impulse that each joint transmitted in the last substep.
    """
    joint, trees = forest.axes // 6, forest.links.above.argmax(1)[forest.links.axis_link]
    spin_square = h**2 * gather(spin.dot(spin), forest.child[joint])
    fastest = -gather(scatter_min(-spin_square, trees, trees.max() + 1, 0.0), trees)
    threshold = THRESHOLD + spin_square + jnp.minimum(SPIN_ALLOWANCE * fastest, MAX_SPIN_ALLOWANCE)
    stiffness = h * jnp.sqrt(lever.dot(lever) * gather(reaction.dot(reaction), joint))
    gain = DAMPING * jnp.maximum(stiffness - threshold * inertia, 0.0)
    return jnp.where(forest.axes[:, None] % 6 >= 3, gain, 0.0)
