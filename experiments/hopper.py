"""Train a hopper to move, by gradients through its contacts.

    python experiments/hopper.py FILE

FILE is Gymnasium's hopper.xml. A linear policy with a clock sets its three motors. Each iteration
takes the gradient of the mean speed over 0.4 s in 16 worlds, which then go on from where they are,
or start again if they have fallen.
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

import diffphys as dp

WORLDS, HORIZON, ITERATIONS, LOWEST = 16, 48, 400, 0.8


def act(space: dp.JointSpace, weights: jax.Array, state: dp.State) -> dict[str, jax.Array]:
    pose, phase = space.positions(state)[1:].at[0].add(-1.25), 2 * np.pi * 2.5 * state["time"]
    clock = jnp.array([jnp.sin(phase), jnp.cos(phase), 1.0])
    return space.control(
        inputs=jnp.tanh(weights @ jnp.concatenate([2 * pose, space.velocities(state) / 5, clock]))
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    dp.use_all_cores()
    state, params = dp.load(sys.argv[1], dt=1 / 120, substeps=2, self_collision=False, sweeps=6)
    space, policy = dp.JointSpace(params), jax.tree_util.Partial
    policy = partial(policy, partial(act, space))
    tilts = np.linspace(-0.05, 0.05, WORLDS)
    starts = dp.batch(state, params, {"rooty.angle": tilts, "time": np.linspace(0, 0.4, WORLDS)})[0]
    optimizer = optax.chain(
        optax.zero_nans(),
        optax.clip_by_global_norm(1.0),
        optax.adam(optax.cosine_decay_schedule(0.02, ITERATIONS)),
    )

    def cost(weights: jax.Array, states: dp.State) -> tuple[jax.Array, dp.State]:
        path = dp.rollout_batch(states, params, HORIZON, policy=policy(weights))
        slump = 10 * jnp.maximum(1.2 - path["rootz.offset"], 0) ** 2 + 5 * path["rooty.angle"] ** 2
        return (slump + (path["rootx.offset_rate"] - 1) ** 2).mean(), path.final

    @jax.jit
    def iterate(weights: jax.Array, memory: optax.OptState, states: dp.State) -> tuple:
        gradient, states = jax.grad(cost, has_aux=True)(weights, states)
        change, memory = optimizer.update(gradient, memory)
        again = (states["rootz.offset"] < LOWEST) | (states["time"] > 4)

        def choose(new: jax.Array, old: jax.Array) -> jax.Array:
            return jnp.where(jnp.expand_dims(again, range(1, old.ndim)), new, old)

        return weights + change, memory, jax.tree.map(choose, starts, states)

    def score(weights: jax.Array) -> float:
        path = dp.rollout_batch(starts, params, 480, policy=policy(weights))
        upright = np.minimum.accumulate(np.asarray(path["rootz.offset"]) > LOWEST, axis=1)
        way = np.take_along_axis(
            np.asarray(path["rootx.offset"]), upright.sum(1)[:, None] - 1, 1
        ).mean()
        print(
            f"{way:.2f} m while upright, which it is for {upright.mean() * 4:.1f} of 4 s",
            flush=True,
        )
        return way

    weights, states = jnp.zeros((3, 14)), starts
    memory = optimizer.init(weights)
    for number in range(ITERATIONS):
        if number % 100 == 0:
            score(weights)
        weights, memory, states = iterate(weights, memory, states)
    if score(weights) < 1.5:
        sys.exit("That falls short.")
