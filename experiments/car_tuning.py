"""Two optimisations through a car: its suspension for comfort, and its driving through a corner.

    python experiments/car_tuning.py ride|corner [--out FILE]

ride: springs and dampers that least shake the chassis on configs/rough_road.toml. The stops at the
end of the travel keep the answer from being as soft as can be.

corner: steering and throttle for 5 s that take configs/car.toml farthest along a road of 6 m, which
turns left by a quarter circle.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure

import diffphys as dp

CONFIGS = Path(__file__).parents[1] / "configs"
STRUT = ["car.suspension_stiffness", "car.bump_damping", "car.rebound_damping"]
STEPS, KNOTS = 1200, 11
APPROACH, RADIUS, HALF_WIDTH = 15.0, 20.0, 3.0


def descend(
    loss: Callable[[Any], Any], start: Any, rate: float, count: int
) -> tuple[Any, Any, Any]:
    """`loss` also gives what to show. Returns the best point, and what the first and it show."""
    optimizer = optax.adam(optax.cosine_decay_schedule(rate, count))
    point, memory, visited = start, optimizer.init(start), []
    gradient_of = jax.jit(jax.value_and_grad(loss, has_aux=True))
    for _ in range(count):
        (value, shown), gradient = gradient_of(point)
        visited.append((float(value), point, shown))
        change, memory = optimizer.update(gradient, memory)
        point = optax.apply_updates(point, change)
    least, point, shown = min(visited, key=lambda entry: entry[0])
    print(f"loss from {visited[0][0]:.3f} to {least:.3f} in {count} iterations")
    return point, visited[0][2], shown


def ride(axes: Any) -> bool:
    """Whether the tuned car shakes less by a tenth."""
    state, params = dp.load(CONFIGS / "rough_road.toml")

    def shaking(logs: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
        own = params.replace({name: params[name] * jnp.exp(logs[name]) for name in STRUT})
        rising = dp.rollout(state, own, STEPS, record=["car.velocity[2]"])["car.velocity[2]"]
        acceleration = jnp.diff(rising) / params.dt
        return jnp.sqrt(jnp.mean(acceleration**2)), acceleration

    logs, *runs = descend(shaking, dict.fromkeys(STRUT, jnp.zeros(())), 0.1, 30)
    for name in STRUT:
        print(f"{name}: from {params[name]:.0f} to {params[name] * np.exp(logs[name]):.0f}")
    for label, run in zip(("before", "after"), runs, strict=True):
        axes.plot(np.arange(STEPS) * params.dt, run, label=label, linewidth=1)
    axes.set(xlabel="time (s)", ylabel="vertical acceleration (m/s²)")
    return bool(runs[1].std() < 0.9 * runs[0].std())


def on_road(points: jax.Array) -> tuple[jax.Array, jax.Array]:
    """How far along the road's middle each point is, and how far to its side."""
    x, y = points[:, 0] - APPROACH, RADIUS - points[:, 1]
    bend = RADIUS * jnp.arctan2(x, y), RADIUS - jnp.hypot(x, y)
    before, after = (x, RADIUS - y), (RADIUS * np.pi / 2 - y, RADIUS - x)
    along, aside = jnp.where(
        y < 0, jnp.array(after), jnp.where(x < 0, jnp.array(before), jnp.array(bend))
    )
    return APPROACH + along, aside


def corner(axes: Any) -> bool:
    """Whether the tuned run stays on the road, and gets through the bend."""
    state, params = dp.load(CONFIGS / "car.toml")
    state = dp.reset(state, params, {"car.velocity[0]": 12.0})

    def shortfall(knots: jax.Array) -> tuple[jax.Array, jax.Array]:
        steering, pedal = (
            jnp.interp(jnp.linspace(0, 1, STEPS), jnp.linspace(0, 1, KNOTS), own) for own in knots
        )
        controls = {"car.steering": steering / 3, "car.throttle": pedal, "car.brake": -pedal}
        points = dp.rollout(state, params, controls=controls, record=["car.position"])[
            "car.position"
        ]
        along, aside = on_road(points)
        return 200 * jnp.mean(jnp.maximum(abs(aside) - HALF_WIDTH + 1, 0) ** 2) - along[-1], points

    _, *runs = descend(shortfall, jnp.zeros((2, KNOTS)) + jnp.array([[0.4], [0.1]]), 0.05, 300)
    grid = np.stack(np.meshgrid(np.linspace(-2, 50, 200), np.linspace(-8, 55, 200)), -1)
    aside = abs(on_road(grid.reshape(-1, 2))[1]).reshape(200, 200)
    axes.contourf(grid[..., 0], grid[..., 1], aside, [0, HALF_WIDTH], colors="0.85")
    for label, run in zip(("before", "after"), runs, strict=True):
        along, aside = on_road(run)
        print(f"{label}: {along[-1]:.1f} m along the road, at most {abs(aside).max():.1f} m aside")
        axes.plot(*run[:, :2].T, label=label, marker="o", markevery=120, markersize=3)
    axes.set(xlabel="x (m)", ylabel="y (m)", aspect="equal")
    return bool(abs(aside).max() < HALF_WIDTH and along[-1] > APPROACH + RADIUS * np.pi / 2)


if __name__ == "__main__":
    studies = {"ride": ride, "corner": corner}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=studies)
    parser.add_argument("--out", type=Path, default=Path("car_tuning.png"))
    arguments = parser.parse_args()
    figure = Figure(layout="constrained")
    passed = studies[arguments.study](figure.subplots())
    figure.legend()
    figure.savefig(arguments.out)
    sys.exit(not passed)
