"""Optimise the controls that take a character to a target.

    python experiments/character_path.py [FILE.png]

It has 4 s, with a velocity for each half second, to pass over a platform and end beyond a wall.
"""

import sys

import jax
import jax.numpy as jnp
import optax

import diffphys as dp

GOALS = {120: (3.5, 0.4), 240: (6.0, -2.0)}
"""Where it should be at two steps."""

if __name__ == "__main__":
    state, params = dp.build(
        dp.Plane("floor"),
        dp.Body("platform", dp.Box((2, 2, 0.25)), position=(3, 0, 0.125), motion="static"),
        dp.Body("wall", dp.Box((0.2, 2, 1.5)), position=(5, 0.2, 0.75), motion="static"),
        dp.Character("hero", position=(0, 0, 0.92)),
        dt=1 / 60,
    )

    def loss(knots: jax.Array) -> tuple[jax.Array, tuple[jax.Array, dp.Trajectory]]:
        moves = jnp.repeat(jnp.pad(knots, ((0, 0), (0, 1))), 30, axis=0)
        path = dp.rollout(state, params, controls={"hero.move": moves})
        misses = path["hero.position"][jnp.array([*GOALS]), :2] - jnp.array([*GOALS.values()])
        return (misses**2).sum() + 0.01 * (jnp.diff(knots, axis=0) ** 2).sum(), (misses, path)

    knots = jnp.full((8, 2), 0.1)
    optimizer = optax.adam(optax.cosine_decay_schedule(0.3, 60), 0.7)
    memory = optimizer.init(knots)
    gradient_of = jax.jit(jax.grad(loss, has_aux=True))
    for _ in range(60):
        gradient, (misses, path) = gradient_of(knots)
        change, memory = optimizer.update(gradient, memory)
        knots += change
    worst = jnp.linalg.norm(misses, axis=1).max()
    print(
        f"It misses by {100 * worst:.1f} cm, and climbs {jnp.ptp(path['hero.position[2]']):.2f} m."
    )
    if len(sys.argv) > 1:
        dp.view.save(sys.argv[1], state, params, path, trace=["hero"])
    if worst > 0.1:
        sys.exit("That falls short.")
