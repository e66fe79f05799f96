"""Ragdolls come to rest within their limits: one down stairs, or five dropped on each other.

python experiments/ragdoll_pile.py stairs|pile [FILE.png]
"""

import sys
from pathlib import Path

import numpy as np

import diffphys as dp

SCENE = Path(__file__).parents[1] / "configs" / "ragdoll.toml"
SECONDS = 5


def lying(number: int) -> dp.Ragdoll:
    turn = dp.rotations.from_euler((1.2 * number, np.pi / 2, 0.3), "ZYZ")
    position = np.array([0, 0, 0.25 + 0.4 * number]) - dp.rotations.rotate(turn, (0, 0, 0.95))
    return dp.Ragdoll(f"doll{number}", position=position, orientation=turn)


def beyond_limits(path: dp.Trajectory) -> np.ndarray:
    """At each time, the most that any joint is outside, in degrees."""
    params, excess = path.params, []
    for name in (name.removesuffix(".angle") for name in path if name.endswith(".angle")):
        twist, *swings = np.reshape(path[f"{name}.angle"], (len(path), -1)).T
        excess += [twist - params[f"{name}.upper"], params[f"{name}.lower"] - twist]
        excess += [np.hypot(*swings) - params[f"{name}.swing"]] if swings else []
    return np.degrees(np.max(excess, 0))


if __name__ == "__main__":
    if sys.argv[1:2] not in (["stairs"], ["pile"]):
        sys.exit(__doc__)
    pile = sys.argv[1] == "pile"
    state, params = dp.build(dp.Plane("floor"), [*map(lying, range(5))]) if pile else dp.load(SCENE)
    path = dp.rollout(state, params, round(SECONDS / params.dt))
    fastest = max(np.linalg.norm(path.final[n]) for n in path if n.endswith(".velocity"))
    outside = beyond_limits(path)
    print(f"After {SECONDS} s the fastest body moves at {1e3 * fastest:.1f} mm/s.")
    print(f"Limits hold within {outside.max():.1f} degrees, and {outside[-1]:.1f} at the end.")
    if len(sys.argv) > 2:
        dp.view.save(sys.argv[2], state, params, path)
    if fastest > 0.02 or outside.max() > 2:
        sys.exit("That falls short.")
