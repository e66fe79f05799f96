"""Find the slowest throw that knocks a chunk out of a wall, by the gradient of damage.

    python experiments/weakest_throw.py

Breaking has no gradient, so the search runs against a wall that cannot break. A throw's load is
the damage over the real strength, on the firmest bond of the chunk that is nearest to coming loose.
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

import diffphys as dp

STEPS, SPEED = 8, 10.0
WALL = dp.Destructible(
    "wall", dp.Box((0.1, 1.6, 1.2)), chunks=16, plate=True, pins=("-y", "+y", "-z", "+z")
)
STATE, PARAMS = dp.build(WALL, dp.Body("ball", dp.Sphere(0.1), mass=5.0))
STRENGTH = dp.read(STATE, PARAMS, "wall.strength")


def loose_chunks() -> np.ndarray:
    """For each chunk that does not reach the frame, the bonds that hold it."""
    fracture = WALL.fracture()
    holds = np.zeros((len(fracture.chunks), len(STRENGTH)), bool)
    for a, b, bond in fracture.neighbours:
        holds[[a, b], bond] = True
    return holds[[(np.abs(c.vertices[:, 1:]) < (0.79, 0.59)).all() for c in fracture.chunks]]


HOLDS = loose_chunks()


@jax.jit
@partial(jax.jacfwd, has_aux=True)
def throw(aim: jax.Array, speed: float, hardness: float) -> tuple[jax.Array, tuple]:
    """The slope of the load in the aim, the load, and whether a chunk came loose."""
    start = {"ball.position": jnp.r_[-0.17, aim], "ball.velocity[0]": speed}
    scene = STATE.replace(start), PARAMS.replace({"wall.hardness": hardness})
    end = dp.rollout(*scene, STEPS, record=[]).final
    load = jnp.where(HOLDS, end["wall.damage"] / STRENGTH, jnp.inf).min(1).max()
    return load, (load, (~HOLDS | (end["wall.broken"] > 0)).all(1).any())


def main() -> bool:
    optimiser = optax.adam(optax.cosine_decay_schedule(0.03, 60))
    aim = jnp.zeros(2)
    tried = []
    memory = optimiser.init(aim)
    for _ in range(60):
        slope, (load, _) = throw(aim, SPEED, 1e9)
        tried.append((SPEED / float(load), aim))  # damage is in proportion to speed
        change, memory = optimiser.update(-slope, memory)
        aim += change
    speed, aim = min(tried, key=lambda both: both[0])
    print(f"at the middle it takes {tried[0][0]:.2f} m/s, and at {np.round(aim, 3)} m {speed:.2f}")
    under, over = (throw(aim, share * speed, WALL.hardness)[1][1] for share in (0.97, 1.03))
    print(f"a chunk comes loose at 3% less: {under}, and at 3% more: {over}")
    return bool(over and not under and speed < tried[0][0])


if __name__ == "__main__":
    sys.exit(not main())
