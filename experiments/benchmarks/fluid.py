"""The fluids' speed, their gradient's cost and their growth. Use an idle machine.

    python experiments/benchmarks/fluid.py [--jax-sph PYTHON] [--splishsplash PYTHON]

A cube of water, 0.5 m on a side, collapses for 0.25 s in a channel three times as long. A
particle-step is one substep of one fluid particle. The peers need environments of their own, so
give the Python of each. fluid_peers.py has their scenes.
"""

import argparse
import subprocess
from pathlib import Path
from typing import Any

import jax
from measuring import program_bytes, timed

import diffphys as dp

SIDES, STEPS = (20, 43), 60
"""The particles along an edge. The second has ten times as many in all."""


def dam_break(side: int) -> tuple[dp.State, dp.Params]:
    walls = [((0, 0, 1), 0), ((1, 0, 0), 0), ((-1, 0, 0), -1.5), ((0, 1, 0), 0), ((0, -1, 0), -0.5)]
    return dp.build(
        [dp.Plane(f"wall {i}", normal=normal, offset=at) for i, (normal, at) in enumerate(walls)],
        dp.Fluid("water", size=(0.5,) * 3, position=(0.25,) * 3, spacing=0.5 / side),
    )


def reach(state: dp.State, params: dp.Params) -> jax.Array:
    return dp.rollout(state, params, STEPS, record=[]).final["water.positions"][:, 0].mean()


def measured(function: Any, side: int, turns: int) -> tuple[float, int]:
    """The seconds for each substep, and the bytes."""
    state, params = dam_break(side)
    program = jax.jit(function).lower(state, params).compile()
    seconds = min(timed(lambda: program(state, params))[0] for _ in range(turns))
    substeps = params._static.substeps * params._static.by_name["fluid"].inner_substeps
    return seconds / (STEPS * substeps), program_bytes(program)


def main(peers: dict[str, str | None]) -> None:
    (seconds, size), (larger, larger_size) = (
        measured(reach, n, t) for n, t in zip(SIDES, (3, 1), strict=True)
    )
    rate = SIDES[0] ** 3 / seconds
    print(f"diffphys: {rate / 1e6:.2f} million particle-steps a second")
    print(
        f"ten times the particles: {larger / seconds:.1f} times the time of a substep, "
        f"and {larger_size / size:.1f} times the memory"
    )
    gradient = measured(jax.grad(reach, (0, 1)), SIDES[0], 2)[0]
    print(f"a gradient: {gradient / seconds:.1f} forward runs")
    for peer, python in peers.items():
        if python:
            command = [python, Path(__file__).with_name("fluid_peers.py"), peer, str(SIDES[0])]
            output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
            theirs = float(output.rpartition("\nrate ")[2].split()[0])
            print(f"{peer}: {theirs / 1e6:.3f} million, so the ratio is {rate / theirs:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--jax-sph", help="a Python that has jax-sph")
    parser.add_argument("--splishsplash", help="a Python that has pysplishsplash")
    main(vars(parser.parse_args()))
