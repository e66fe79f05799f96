"""Impulse, penalty and barrier contact, on a ball of 1 kg and radius 0.1 m.

    python experiments/contact_models.py [--out out/contact_models.png]

It plots the deepest overlap against the speed of the impact, the energy over a few bounces, and
the slope of the height after one bounce with respect to the height of the drop. The models
have their default values. A deep, soft barrier is shown too, because the default does not bounce.
"""

import argparse
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

import diffphys as dp

RADIUS, RESTITUTION, G, SECONDS = 0.1, 0.8, 9.81, 0.6
SPEEDS, DROPS = np.geomspace(1, 50, 48), np.linspace(0.5, 1.0, 48)
MODELS = {
    "impulse": {"contact": "impulse"},
    "penalty": {"contact": "penalty"},
    "barrier": {"contact": "barrier"},
    "barrier, 5 cm deep": {"contact": "barrier", "contact_margin": 0.05, "contact_stiffness": 5e3},
}


def scene(model: str) -> tuple[dp.State, dp.Params]:
    """A step is one substep of the default length, so that every pose is recorded."""
    ball = dp.Body("ball", dp.Sphere(RADIUS), mass=1.0, restitution=RESTITUTION)
    return dp.build(dp.Plane("floor"), ball, **MODELS[model], dt=1 / 960, substeps=1)


def measure(model: str) -> dict[str, np.ndarray]:
    state, params = scene(model)

    def drop(heights: jax.Array, speeds: jax.Array) -> dp.Trajectory:
        vary = {"ball.position[2]": RADIUS + heights, "ball.velocity[2]": -speeds}
        return dp.rollout_batch(
            state, params, 2880, vary=vary, record=["ball.position[2]", "energy"]
        )

    def height(heights: np.ndarray) -> jax.Array:
        return drop(heights, 0 * heights)["ball.position[2]"][:, round(SECONDS * 960)]

    dropped, thrown = drop(DROPS, 0 * DROPS), drop(0 * SPEEDS + 0.051, SPEEDS)
    heights, slopes = jax.jvp(height, [DROPS], [np.ones_like(DROPS)])
    return {
        "overlap": RADIUS - thrown["ball.position[2]"].min(1),
        "energy": (dropped["energy"][-1] - G * RADIUS) / G,
        "slope": slopes,
        "trend": np.polyval(np.polyder(np.polyfit(DROPS, heights, 3)), DROPS),
    }


def main(out: Path) -> None:
    figure, (overlap, energy, slope) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
    found = {contact: measure(contact) for contact in MODELS}
    for contact, own in found.items():
        (line,) = overlap.semilogx(SPEEDS, 1000 * own["overlap"].clip(0), label=contact)
        energy.plot(np.arange(2881) / 960, own["energy"])
        slope.plot(DROPS, own["slope"], ".", DROPS, own["trend"], color=line.get_color())
        deepest = 1000 * own["overlap"].max()
        stray = abs(own["slope"] - own["trend"]).max()
        print(
            f"{contact:18} deepest overlap {deepest:7.3f} mm, energy after one bounce "
            f"{own['energy'][576]:.3f}, slope off its trend by up to {stray:.3f}"
        )
    fall = np.sqrt(2 * DROPS / G)
    exact = (RESTITUTION * (SECONDS - 2 * fall) + SECONDS - fall) / fall
    slope.plot(DROPS, exact, "k:", label=f"rigid, e = {RESTITUTION}")
    overlap.set(xlabel="speed (m/s)", ylabel="deepest overlap (mm)", yscale="symlog")
    energy.set(xlabel="time (s), from a drop of 1 m", ylabel="energy, over that at the start")
    slope.set(xlabel="drop (m)", ylabel=f"d(height at {SECONDS} s) / d(drop)")
    slope.set_title("dots: gradient; lines: trend of the heights", fontsize=10)
    figure.legend(loc="outside lower center", ncols=4)
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out, dpi=100)
    print(f"Wrote {out}")
    assert found["barrier"]["overlap"].max() < 0, "the barrier should keep a gap"
    assert np.allclose(found["impulse"]["slope"], exact, atol=0.01), "impulses should be exact"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("out/contact_models.png"))
    main(parser.parse_args().out)
