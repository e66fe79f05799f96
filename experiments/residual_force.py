"""Learn the force that a model lacks, as a small network in a `Force`.

    python experiments/residual_force.py

The data are SciPy's solutions for a spring that stiffens and has quadratic drag. The scene has a
linear spring alone.
"""

import sys

import jax.numpy as jnp
import numpy as np
import optax
from scipy.integrate import solve_ivp

import diffphys as dp

STIFFNESS, HIDDEN = 20.0, 16
TIME = np.arange(100) / 50


def missing(x: np.ndarray, v: np.ndarray) -> np.ndarray:
    return -40 * x**3 - 0.3 * v * abs(v)


def swing(start: float) -> dp.Trajectory:
    def rates(_: float, y: np.ndarray) -> list[float]:
        return [y[1], -STIFFNESS * y[0] + missing(*y)]

    x = solve_ivp(rates, (0, TIME[-1]), [start, 0], t_eval=TIME, rtol=1e-9, atol=1e-9).y[0]
    return dp.Trajectory(
        TIME, {"bob.position[0]": 2 + x, "bob.velocity[0]": np.where(TIME, np.nan, 0)}
    )


def network(state: dp.State, params: dp.Params) -> dict[str, jnp.ndarray]:
    seen = jnp.array([2 * (state["bob.position[0]"] - 2), state["bob.velocity[0]"] / 3, 1.0])
    return {"bob.force[0]": 5 * params["net.outer"] @ jnp.tanh(params["net.inner"] @ seen)}


if __name__ == "__main__":
    weights = {
        "inner": np.random.default_rng(0).normal(size=(HIDDEN, 3)),
        "outer": np.zeros(HIDDEN),
    }
    scene = dp.build(
        dp.Body("bob", None, mass=1.0, position=(2, 0, 0)),
        dp.Spring("spring", "world", "bob", stiffness=STIFFNESS, rest_length=2.0),
        dp.Force("net", network, params=weights),
        gravity=(0, 0, 0),
        dt=0.02,
    )
    swings = [swing(start) for start in (0.6, -0.5, 0.3, -0.2)]
    unseen = swing(0.45)
    free = {"net.inner": (-4, 4), "net.outer": (-4, 4)}
    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, 1000))
    result = dp.fit(*scene, swings, free, held_out=unseen, optimizer=optimizer, iterations=1000)
    linear = dp.predict(result.states[-1], scene[1], unseen)["bob.position[0]"]
    before = abs(linear - unseen["bob.position[0]"]).mean()
    after = result.held_out_errors["bob.position"]
    print(
        f"mean error on a swing that was held out: from {1e3 * before:.0f} to {1e3 * after:.1f} mm"
    )
    if after > before / 20:
        sys.exit("That falls short.")
