"""Three ways to control configs/cart_pole.toml from its four coordinates.

    python experiments/cart_pole.py lqr|mpc|randomised

lqr: balance it from 0.4 rad, with gains from the Jacobians of one step.
mpc: swing it up by sampling batches of force sequences.
randomised: run those gains on 256 poles of random masses, in episodes that reset within one scan.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import solve_discrete_are

import diffphys as dp

SCENE = Path(__file__).parents[1] / "configs" / "cart_pole.toml"
NAMES = ["rail.offset", "pivot.angle", "rail.offset_rate", "pivot.angle_rate"]
STRONGEST = 20.0


def lqr_gains(upright: dp.State, params: dp.Params) -> np.ndarray:
    def following(change: jax.Array, force: jax.Array) -> jax.Array:
        state = dp.perturb(upright, change, NAMES, params=params)
        return dp.difference(dp.step(state, params, {"rail.force": force[0]}), upright, NAMES)

    a, b = map(np.float64, jax.jit(jax.jacfwd(following, (0, 1)))(jnp.zeros(4), jnp.zeros(1)))
    effort = 0.1 * np.eye(1)
    cost = solve_discrete_are(a, b, np.diag([1.0, 10.0, 0.1, 0.1]), effort)
    return np.linalg.solve(effort + b.T @ cost @ b, b.T @ cost @ a)[0]


def lqr(upright: dp.State, params: dp.Params) -> bool:
    gains = lqr_gains(upright, params)
    end = dp.rollout(
        dp.reset(upright, params, {"pivot.angle": 0.4}),
        params,
        400,
        policy=lambda state: {"rail.force": -gains @ dp.difference(state, upright, NAMES)},
    ).final
    left = dp.difference(end, upright, NAMES)
    print(
        f"gains {gains.round(2)}; after 8 s the coordinates are within {abs(left).max():.1e} of 0"
    )
    return bool(abs(left).max() < 0.01)


def cost_of(path: dp.Trajectory) -> jax.Array:
    """Low while the pole is up, and the cart near the middle."""
    hanging = 1 - jnp.cos(path["pivot.angle"])
    return (hanging + 0.1 * path["rail.offset"] ** 2 + 2e-3 * path["pivot.angle_rate"] ** 2).mean(
        -1
    )


def mpc(upright: dp.State, params: dp.Params, samples: int = 256, horizon: int = 60) -> bool:
    def act(carry: tuple[dp.State, jax.Array], key: jax.Array) -> tuple[tuple, jax.Array]:
        state, plan = carry
        noise = jnp.repeat(jax.random.normal(key, (samples, horizon // 5)), 5, axis=1)
        tried = jnp.clip(plan + noise * jnp.linspace(0, 6, samples)[:, None], -STRONGEST, STRONGEST)
        paths = dp.rollout_batch(state, params, vary={"rail.force": tried}, record=NAMES)
        best = tried[cost_of(paths).argmin()]
        state = dp.step(state, params, {"rail.force": best[0]})
        return (state, jnp.append(best[1:], 0.0)), state["pivot.angle"]

    start = dp.reset(upright, params, {"pivot.angle": np.pi}), jnp.zeros(horizon)
    angles = jax.lax.scan(act, start, jax.random.split(jax.random.key(0), 300))[1]
    tilt = np.arccos(np.cos(angles))
    print(
        f"up after {np.argmax(tilt < 0.1) * params.dt:.1f} s; "
        f"within {tilt[-100:].max():.3f} rad from 4 to 6 s"
    )
    return bool(tilt[-100:].max() < 0.2)


def randomised(upright: dp.State, params: dp.Params, worlds: int = 256) -> bool:
    gains = lqr_gains(upright, params)

    def fresh(key: jax.Array) -> tuple[dp.State, dp.Params]:
        mass, tilt = jax.random.uniform(key, (2, worlds), minval=-1, maxval=1)
        return dp.batch(upright, params, {"pole.mass": 0.1 * 5**mass, "pivot.angle": tilt})

    def advance(scene: tuple[dp.State, dp.Params], key: jax.Array) -> tuple[tuple, jax.Array]:
        state, own = scene
        force = jnp.clip(-dp.difference(state, upright, NAMES) @ gains, -STRONGEST, STRONGEST)
        state = dp.step(state, own, {"rail.force": force})
        fell, lasted = abs(state["pivot.angle"]) > 1.2, state["time"] > 3

        def choose(new: jax.Array, old: jax.Array) -> jax.Array:
            return jnp.where(jnp.expand_dims(fell | lasted, range(1, old.ndim)), new, old)

        return jax.tree.map(choose, fresh(key), (state, own)), jnp.array([fell.sum(), lasted.sum()])

    keys = jax.random.split(jax.random.key(0), 1001)
    fell, lasted = jax.lax.scan(advance, fresh(keys[0]), keys[1:])[1].sum(0)
    print(f"{fell + lasted} episodes from up to 1 rad: the pole stood for 3 s in {lasted}")
    return bool(lasted > fell > 0)


if __name__ == "__main__":
    ways = {way.__name__: way for way in (lqr, mpc, randomised)}
    if len(sys.argv) != 2 or sys.argv[1] not in ways:
        sys.exit(__doc__)
    if not ways[sys.argv[1]](*dp.load(SCENE)):
        sys.exit("That falls short.")
