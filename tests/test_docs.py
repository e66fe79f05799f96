import re
import shutil
from pathlib import Path

import chex
import pytest
from support.reference import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {page.name: re.findall(r"```python\n(.*?)```", page.read_text(), re.S) for page in PAGES}


def run(page):
    names = {}
    exec("\n".join(EXAMPLES[page]), names)
    return names


def test_readme_example_gives_what_it_says():
    names = run("README.md")
    assert names["slope"] == pytest.approx(1.5617, abs=1e-4)
    chex.assert_shape(names["paths"]["ball.position"], (3, 241, 3))


HOLDS = {
    "backends.md": lambda n: n["distances"][0] == 0 < n["distances"][-1] and n["found"],
    "characters.md": lambda n: n["path"].final["hero.position[0]"] == pytest.approx(2, abs=1e-3),
    "cloth.md": lambda n: n["path"]["sheet.positions"][-1, :, 2].min() < 0.3,
    "control.md": lambda n: n["b"][3, 0] == pytest.approx(1 / 480, rel=1e-3),
    "destruction.md": lambda n: n["events"] and Path("wall.glb").exists(),
    "fitting.md": lambda n: n["result"].values["ball.restitution"] == pytest.approx(0.8, abs=1e-3),
    "fluids.md": lambda n: n["path"]["gauge.fluid_pressure"][-1] == pytest.approx(981, rel=0.03),
    "gradients.md": lambda n: n["gradient"]["ball.drag"] > 0,
    "joints.md": lambda n: n["swing"]["bead.position[2]"].min() < -0.199,
    "learning.md": lambda n: n["slope"][0] == pytest.approx(0.1**2, rel=1e-3),
    "queries.md": lambda n: n["hit"].distance.tolist() == pytest.approx([0.6, 2]),
    "ragdolls.md": lambda n: n["positions"][:, 2].max() == pytest.approx(2.75),
    "recordings.md": lambda n: n["same"]["ball.position[2]"][0] == pytest.approx(1, abs=0.01),
    "robots.md": lambda n: n["space"].positions(n["state"])[0] == pytest.approx(0.3, abs=0.01),
    "rotations.md": lambda n: n["nose"][2] < 0,
    "scenes.md": lambda n: n["params"]["wind.velocity[0]"] == 3,
    "sensors.md": lambda n: (
        n["path"]["ball.contact_impulse[2]"].sum() == pytest.approx(9.81 / 2, rel=1e-3)
    ),
    "shapes.md": lambda n: n["params"]["mallet.1.position[2]"] == 0.25,
    "simulating.md": lambda n: n["one"]["puck.position"].shape == (241, 3),
    "tutorial.md": lambda n: n["miss"](n["values"]) < 1e-4,
    "tutorial_arm.md": lambda n: (
        abs(n["reached"] - n["goal"]).max() < 0.01
        and n["result"].values["hand.mass"] == pytest.approx(0.5, rel=0.02)
    ),
    "tutorial_fluid.md": lambda n: (
        n["lift"] == pytest.approx(0.64 * 9.81, rel=0.02)
        and n["slope"] == pytest.approx(-4e-5, rel=0.15)
    ),
    "tutorial_policy.md": lambda n: n["returns"].mean() > -4 and n["distance"] < 0.1,
    "vehicles.md": lambda n: n["path"].final["car.position[1]"] > 1,
    "viewing.md": lambda n: Path("ball.png").exists(),
}
SLOW = {"characters.md", "destruction.md", "robots.md", *(p for p in HOLDS if "tutorial" in p)}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page in SLOW))
        for page, examples in EXAMPLES.items()
        if examples and page != "README.md"
    ],
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "configs", "configs")
    shutil.copy("configs/samples/ball_synthetic.csv", ".")
    assert HOLDS[page](run(page))


def test_every_link_between_pages_leads_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_ci_runs_the_readmes_test_command():
    (command,) = [line for line in PAGES[0].read_text().splitlines() if "bin/pytest" in line]
    assert command in (ROOT / ".ci" / "run").read_text()
