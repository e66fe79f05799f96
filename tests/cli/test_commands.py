import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.reference import ROOT, bouncing_height
from typer.testing import CliRunner

import diffphys as dp
from diffphys.cli.main import app

BALL, SAMPLE = ROOT / "configs/ball.toml", ROOT / "configs/samples/ball_synthetic.csv"


def run(*arguments):
    command = [sys.executable, "-m", "diffphys", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_simulate_writes_a_file_that_reads_back(tmp_path):
    assert run("simulate", BALL, "--out", tmp_path / "a.csv", "--seconds", 0.8).returncode == 0
    data = dp.read_trajectory(tmp_path / "a.csv")
    expected = [bouncing_height(time, 1.0, 0.0, 0.5) for time in np.arange(193) / 240]
    assert_allclose(data["ball.position[2]"], expected, atol=1e-4)
    assert any((Path(os.environ["XDG_CACHE_HOME"]) / "diffphys").glob("kernels/*.kernel"))


@pytest.mark.parametrize("command", [own.name for own in app.registered_commands])
def test_help_names_the_options(command):
    result = CliRunner().invoke(app, [command, "--help"])
    assert result.exit_code == 0 and "--out" in result.stdout


def test_missing_option_is_named():
    result = CliRunner().invoke(app, ["simulate", str(BALL)])
    assert result.exit_code == 2 and "Missing option '--out'" in result.output


def test_example_lists_and_copies_scenes_and_overwrites_nothing(tmp_path):
    def example(*words):
        return CliRunner().invoke(app, ["example", *map(str, words)])

    assert "wall             A ball goes through a wall" in example().stdout
    example("ball", "--out", tmp_path)
    assert (tmp_path / SAMPLE.name).read_bytes() == SAMPLE.read_bytes()
    (tmp_path / "ball.toml").write_text("mine")
    assert "exists, and differs" in str(example("ball", "--out", tmp_path).exception)
    assert (tmp_path / "ball.toml").read_text() == "mine"


def test_fit_of_the_sample_writes_a_result_a_scene_and_a_plot(tmp_path):
    (tmp_path / "<b>.csv").write_text(SAMPLE.read_text())
    done = run("fit", BALL, tmp_path / "<b>.csv", "--held-out", SAMPLE, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Descending" in done.stderr
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["format"] == 1
    assert result["values"] == {"ball.restitution": pytest.approx(0.8, rel=0.01)}
    assert result["recordings"][0]["start"]["ball.velocity"][2] == pytest.approx(0.5, abs=0.01)
    assert (
        dp.load(tmp_path / "scene.toml")[1]["ball.restitution"]
        == result["values"]["ball.restitution"]
    )
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert 0 < result["standard_errors"]["ball.restitution"] < 1e-3
    assert result["held_out_errors"] == pytest.approx(result["errors"], rel=0.02)
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;.csv" in page and "<b>" not in page and "overlay.html" in page


@pytest.mark.parametrize(
    ("edit", "data", "message"),
    [
        (("mass = 1.0", "mass = -1.0"), SAMPLE, 'body "ball": mass is -1.0'),
        (('"ball.restitution"', "ball.restitutoin"), SAMPLE, 'Did you mean "ball.restitution"'),
        (("[fit.free]", "[fit]\nsteps = 3\n[fit.free]"), SAMPLE, '[fit]: unknown key "steps"'),
        (("", ""), "missing.csv", "missing.csv: cannot be read"),
    ],
)
def test_mistake_gives_a_message_and_no_traceback(tmp_path, edit, data, message):
    (tmp_path / "bad.toml").write_text(BALL.read_text().replace(*edit))
    done = run("fit", tmp_path / "bad.toml", data, "--out", tmp_path / "out")
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_a_fit_that_stops_among_its_files_leaves_a_checkpoint_to_go_on_from(tmp_path):
    (tmp_path / "fit.png").mkdir()  # so that writing stops after result.json and scene.toml
    command = "fit", BALL, SAMPLE, "--out", tmp_path
    assert "fit.png: cannot be written" in run(*command).stderr
    first = json.loads((tmp_path / "result.json").read_text())
    assert (tmp_path / "checkpoint.npz").exists()
    (tmp_path / "fit.png").rmdir()
    assert run(*command).returncode == 0 and not (tmp_path / "checkpoint.npz").exists()
    assert json.loads((tmp_path / "result.json").read_text())["values"] == first["values"]


def test_fit_does_not_overwrite_its_own_scene(tmp_path):
    (tmp_path / "scene.toml").write_text(BALL.read_text())
    assert (
        "would overwrite" in run("fit", tmp_path / "scene.toml", SAMPLE, "--out", tmp_path).stderr
    )


def test_divergence_is_reported(tmp_path):
    (tmp_path / "wild.toml").write_text(
        BALL.read_text().replace("mass = 1.0", "mass = 1.0\ndrag = 1e12")
    )
    done = run("simulate", tmp_path / "wild.toml", "--out", tmp_path / "a.csv")
    assert done.returncode == 1
    assert "diverged" in done.stderr
