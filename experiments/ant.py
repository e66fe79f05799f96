"""Train an ant to walk, by gradients through its contacts.

    python experiments/ant.py FILE

FILE is Gymnasium's ant.xml. A linear policy with a clock sets its eight motors. Each iteration
takes the gradient of the speed along x over 0.5 s in 8 worlds, which go on from where they are.
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

import diffphys as dp

WORLDS, HORIZON, EPISODE, ITERATIONS = 8, 30, 8, 120


def act(space: dp.JointSpace, weights: jax.Array, state: dp.State) -> dict[str, jax.Array]:
    phase = 2 * np.pi * 1.5 * state["time"]
    clock = jnp.array([jnp.sin(phase), jnp.cos(phase), 0.3])
    seen = jnp.concatenate([clock, space.positions(state)[7:] / 4])
    return space.control(inputs=0.3 * jnp.tanh(weights @ seen))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    state, params = dp.load(sys.argv[1], dt=1 / 60, merge_fixed=True)
    space = dp.JointSpace(params)
    policy = partial(jax.tree_util.Partial, partial(act, space))
    ankles = {f"ankle_{i}.angle": angle for i, angle in enumerate((1.0, -1.0, -1.0, 1.0), 1)}
    state = dp.reset(state, params, ankles | {"torso.position[2]": 0.57})
    starts = dp.batch(state, params, {"time": np.arange(WORLDS) / WORLDS / 1.5})[0]

    @partial(jax.grad, has_aux=True)
    def gradient_of(weights: jax.Array, states: dp.State) -> tuple[jax.Array, dp.State]:
        path = dp.rollout_batch(states, params, HORIZON, policy=policy(weights))
        tilt = (path["torso.orientation"][..., 1:] ** 2).sum(-1)
        return (5 * tilt - path["torso.velocity[0]"]).mean(), path.final

    rate = optax.cosine_decay_schedule(0.05, ITERATIONS)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate, 0.8))
    weights = jnp.array(np.random.default_rng(0).normal(0, 0.1, (8, 11)))
    memory, gradient_of, ways = optimizer.init(weights), jax.jit(gradient_of), []
    for _ in range(ITERATIONS // EPISODE):
        states = starts
        for _ in range(EPISODE):
            gradient, states = gradient_of(weights, states)
            change, memory = optimizer.update(gradient, memory)
            weights += change
        ways.append(states["torso.position[0]"].mean())
        print(f"{ways[-1]:.2f} m in {EPISODE * HORIZON * params.dt:g} s", flush=True)
    if ways[-1] < 2:
        sys.exit("That falls short.")
