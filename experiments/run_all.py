"""Run every experiment that checks its own result. Those of docs/learning.md only report.

    pip install ".[benchmark]"
    python experiments/run_all.py [WORD ...] [--data FOLDER]

With words, only those whose command has one. FOLDER has the public recordings that docs/figures.md
names, each set in a folder of its own; without it, their experiments are skipped. Pictures go to
out/experiments. It takes 80 minutes on 2 fast cores, and much longer on slow ones.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
PLAIN = (
    "car_slalom",
    "carried_cup",
    "character_path",
    "contact_models",
    "hopper",
    "integrators",
    "residual_force",
    "robot_arm",
    "weakest_throw",
)
STUDIES = {
    "car_tuning": ("ride", "corner"),
    "cart_pole": ("lqr", "mpc", "randomised"),
    "optimise": ("aim", "push", "swing_up"),
    "ragdoll_pile": ("stairs", "pile"),
}
ON_DATA = {
    "ball_drops": "ball_drops",
    "cube_toss": "cube_toss",
    "dam_breaks": "fluids",
    "rolling_tank": "fluids",
    "tx40": "staubli_tx40",
    "dart_car": "dart_car",
    "double_pendulum": "pendulum",
    "knit_stretch": "knit_stretch",
    "table_tennis": "table_tennis",
    "robot_files": "robot_models",
    "passive_worlds": "robot_models",
    "menagerie": "robot_models/mjcf/menagerie",
    "menagerie_tasks": "robot_models/mjcf/menagerie",
}


def commands(data: Path | None) -> Iterator[tuple[str, list[str] | None]]:
    """The title of each, and its arguments, or None if it lacks its data."""
    yield from ((name, []) for name in PLAIN)
    yield from ((f"{name} {one}", [one]) for name, studies in STUDIES.items() for one in studies)
    for name, folder in ON_DATA.items():
        if data is None or not (path := data.resolve() / folder).is_dir():
            yield name, None
        elif name == "robot_files":
            yield name, sorted(str(f) for f in path.rglob("*") if _is_robot(f))
        elif name == "tx40":
            yield name, [str(path), "--out", "tx40"]
        elif name == "menagerie":
            yield name, sorted(map(str, path.glob("*/*.xml")))
        elif name == "passive_worlds":
            yield name, ["--robots", str(path / "mjcf" / "gymnasium"), "--worlds", "7000"]
        else:
            yield name, [str(path)]


def _is_robot(file: Path) -> bool:
    return file.suffix == ".urdf" or (file.suffix == ".xml" and b"<worldbody" in file.read_bytes())


def main(words: list[str], data: Path | None) -> int:
    (out := Path("out/experiments")).mkdir(parents=True, exist_ok=True)
    outcomes = {}
    for title, arguments in commands(data):
        if words and not any(word in title for word in words):
            continue
        print(f"\n== {title}", flush=True)
        start, outcome = time.monotonic(), "skipped"
        if arguments is not None:
            command = [sys.executable, HERE / f"{title.split()[0]}.py", *arguments]
            outcome = (
                "FAILED" if subprocess.run(command, cwd=out, check=False).returncode else "passed"
            )
        outcomes[title] = outcome, time.monotonic() - start
    print()
    for title, (outcome, seconds) in outcomes.items():
        print(f"{title:22} {outcome:8} {seconds:4.0f} s")
    return not outcomes or any(outcome == "FAILED" for outcome, _ in outcomes.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("words", nargs="*")
    parser.add_argument("--data", type=Path)
    sys.exit(main(**vars(parser.parse_args())))
