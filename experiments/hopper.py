"""Train a hopper to travel, by gradients through its impacts.

    python experiments/hopper.py [FILE.gif]

Like a laboratory's hopper on its boom, the body moves along x and z and cannot tip. A small network
sets the targets of the hip and the knee, from a clock and the state. It learns on runs of 2.5 s,
from starts at several heights, and is then judged on one of 6 s.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

import diffphys as dp

RATE, PERIOD, SPEED, ITERATIONS = 120, 0.5, 1.0, 150
SENSES = ("lift.offset", "hip.angle", "knee.angle", "rail.offset_rate", "lift.offset_rate")
Weights = dict[str, jax.Array]


def hopper() -> tuple[dp.State, dp.Params]:
    motor = {"axis": (0, 1, 0), "motor_stiffness": 40.0, "motor_damping": 1.0, "max_effort": 25.0}
    bone = dp.Capsule(0.02, 0.25)
    return dp.build(
        dp.Plane("floor", friction=1.0),
        dp.Body("boom", None, mass=0.3, position=(0, 0, 0.53)),
        dp.Body("body", dp.Box((0.2, 0.1, 0.1)), mass=2.5, position=(0, 0, 0.53), mask=0),
        dp.Body("thigh", bone, mass=0.4, position=(0, 0, 0.405), mask=0),
        dp.Body("shin", bone, mass=0.3, position=(0, 0, 0.155)),
        dp.Slider("rail", "world", "boom", axis=(1, 0, 0)),
        dp.Slider("lift", "boom", "body", axis=(0, 0, 1)),
        dp.Hinge("hip", "body", "thigh", anchor=(0, 0, 0.53), **motor),
        dp.Hinge("knee", "thigh", "shin", anchor=(0, 0, 0.28), **motor),
        dt=1 / RATE,
        substeps=2,
    )


def policy(weights: Weights, state: dp.State) -> dict[str, jax.Array]:
    phase = 2 * jnp.pi * state["time"] / PERIOD
    senses = 0.2 * jnp.array([state[name] for name in SENSES])
    hidden = jnp.tanh(weights["first"] @ jnp.r_[jnp.sin(phase), jnp.cos(phase), 1.0, senses])
    hip, knee = jnp.tanh(weights["second"] @ hidden)
    return {"hip.target": -0.5 + 0.7 * hip, "knee.target": 1.0 + 0.8 * knee}


def main() -> bool:
    state, params = hopper()
    crouch = {"hip.angle": -0.5, "knee.angle": 1.0, "lift.offset": -0.06}
    state = dp.reset(state, params, crouch)
    random = np.random.default_rng(0)
    vary = {"lift.offset": np.linspace(-0.06, 0.02, 8), "time": np.linspace(0, PERIOD, 8)}
    starts, _ = dp.batch(state, params, vary)

    def loss(weights: Weights) -> jax.Array:
        path = dp.rollout(starts, params, round(2.5 * RATE), policy=Partial(policy, weights))
        way, rows = path["rail.offset"], round(PERIOD * RATE)
        excess = (way[:, rows:] - way[:, :-rows]) / PERIOD - SPEED  # over each hop
        return (excess**2).mean() + 20 * (jnp.minimum(path["lift.offset"] + 0.12, 0) ** 2).mean()

    optimiser = optax.chain(
        optax.clip_by_global_norm(1.0), optax.adam(optax.cosine_decay_schedule(0.02, ITERATIONS))
    )
    weights = {"first": random.normal(0, 0.5, (16, 8)), "second": random.normal(0, 0.05, (2, 16))}
    memory = optimiser.init(weights)
    slope = jax.jit(jax.value_and_grad(loss))

    def trial(weights: Weights) -> dp.Trajectory:
        return dp.rollout(state, params, 6 * RATE, policy=Partial(policy, weights))

    before = trial(weights)
    for iteration in range(ITERATIONS):
        value, gradient = slope(weights)
        change, memory = optimiser.update(gradient, memory)
        weights = optax.apply_updates(weights, change)
        if iteration % 25 == 0:
            print(f"iteration {iteration}: loss {value:.4f}", flush=True)
    after = trial(weights)
    foot = after["shin.position"] + dp.rotations.rotate(after["shin.orientation"], (0, 0, -0.125))
    print(
        f"in 6 s it goes {after.final['rail.offset']:.2f} m, and untrained "
        f"{before.final['rail.offset']:.2f} m. Its foot is in the air "
        f"{(foot[:, 2] > 0.021).mean():.0%} of the time."
    )
    if sys.argv[1:]:
        dp.view.save(sys.argv[1], state, params, after, trace=["shin"])
    return bool(abs(after.final["rail.offset"] / (6 * SPEED) - 1) < 0.25)


if __name__ == "__main__":
    sys.exit(not main())
