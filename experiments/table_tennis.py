"""One restitution for 31 real table-tennis bounces, from positions alone.

    python experiments/table_tennis.py DATA

DATA holds bounces/, from Christoffer Kjellson's tt_tracker. Each clip has its own start velocity
and spin. Every fourth is held out.
"""

import sys
from pathlib import Path

import diffphys as dp

FREE = {"ball.restitution": (0, 1)}
RADIUS, MASS = 0.02, 0.0027

if __name__ == "__main__":
    paths = sorted(Path(sys.argv[1], "bounces").glob("*.csv")) if len(sys.argv) == 2 else []
    if not paths:
        sys.exit(__doc__)
    dp.use_all_cores()
    clips = [dp.read_trajectory(path, body="ball") for path in paths]
    fitted = [clip for i, clip in enumerate(clips) if i % 4]
    shell = {"mass": MASS, "inertia": 2 / 3 * MASS * RADIUS**2}
    ball = dp.Body("ball", dp.Sphere(RADIUS), **shell, friction=0.5, restitution=0.5, drag=0.0)
    scene = dp.build(dp.Plane("table"), ball)
    for title, free in {"Without drag": FREE, "With drag": FREE | {"ball.drag": (0, 2e-3)}}.items():
        result = dp.fit(*scene, fitted, free, held_out=clips[::4], progress=False)
        print(f"{title}\n{result}\n")
        if not 0.84 < result.values["ball.restitution"] < 0.95:
            sys.exit("The restitution is outside 0.84 to 0.95.")
