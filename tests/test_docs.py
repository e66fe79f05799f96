import re
from pathlib import Path

import pytest
from reference import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {page.name: re.findall(r"```python\n(.*?)```", page.read_text(), re.S) for page in PAGES}


def run(page):
    names = {}
    exec("\n".join(EXAMPLES[page]), names)
    return names


def test_readme_example_gives_what_it_says():
    names = run("README.md")
    assert names["slope"] == pytest.approx(1.5617, abs=1e-4)
    assert names["paths"]["ball.position"].shape == (3, 241, 3)


@pytest.mark.parametrize(
    ("page", "holds"),
    [
        ("scenes.md", lambda names: names["params"]["wind.velocity[0]"] == 3),
        ("simulating.md", lambda names: names["one"]["puck.position"].shape == (241, 3)),
        ("gradients.md", lambda names: names["gradient"]["ball.drag"] > 0),
        ("joints.md", lambda names: names["swing"]["bead.position[2]"].min() < -0.199),
        ("viewing.md", lambda names: Path("ball.png").exists()),
        ("shapes.md", lambda names: names["params"]["mallet.1.position[2]"] == 0.25),
        ("queries.md", lambda names: names["hit"].distance.tolist() == pytest.approx([0.6, 2])),
        ("cloth.md", lambda names: names["path"]["sheet.positions"][-1, :, 2].min() < 0.3),
        ("vehicles.md", lambda names: names["path"].final["car.position[1]"] > 1),
        ("control.md", lambda names: names["b"][3, 0] == pytest.approx(1 / 480, rel=1e-3)),
        ("ragdolls.md", lambda names: names["positions"][:, 2].max() == pytest.approx(2.75)),
        ("rotations.md", lambda names: names["nose"][2] < 0),
    ],
)
def test_examples_run(page, holds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert holds(run(page))


def test_ci_runs_the_readmes_test_command():
    (command,) = [line for line in PAGES[0].read_text().splitlines() if "bin/pytest" in line]
    assert command in (ROOT / ".ci" / "run").read_text()
