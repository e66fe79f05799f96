"""Limits, scenes that cannot exist, interrupted runs and abandoned files."""

import signal
import subprocess
import sys

import pytest
from numpy.testing import assert_array_equal

import diffphys as dp
from diffphys.cli.running import run_scene
from diffphys.scene.atomic_io import write_file
from diffphys.scene.errors import suggestion

BALL = '[[body]]\nname="b"\nshape={type="sphere",radius=0.1}\n'


def ball(radius=0.1, **fields):
    return dp.Body("b", dp.Sphere(radius), **fields)


def rod(name, a, b, length, **fields):
    return dp.DistanceJoint(name, a, b, length=length, **fields)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dp.build(ball(), substeps=10**12), "substeps is"),
        (lambda: dp.build(ball(), sweeps=10**12), "sweeps is"),
        (lambda: dp.rollout(*dp.build(ball()), 10**12), "steps is"),
        (
            lambda: dp.rollout(
                *dp.build(
                    ball(), dp.Body("c", dp.Sphere(1), mask=0), dp.Body("d", dp.Sphere(1), mask=0)
                ),
                2 * 10**9,
            ),
            "would record",
        ),
        (
            lambda: dp.fit(
                *dp.build(ball()),
                dp.Trajectory([0, 0.1], {"b.position[2]": [0, 0]}),
                {"b.radius": (1, 9)},
                starts=10**12,
            ),
            "starts is",
        ),
    ],
)
def test_huge_counts_are_refused(call, message):
    with pytest.raises(dp.DiffphysError, match=message):
        call()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x=" + "[" * 600 + "]" * 600, "over 50 deep"),
        ("gravity" + ".a" * 900 + "=1", "over 50 deep"),
        (BALL + "mass=" + "9" * 5000, "over 100 digits"),
        (BALL + "mass=0x" + "f" * 5000, "over 100 digits"),
    ],
    ids=["arrays", "tables", "decimal", "hexadecimal"],
)
def test_deep_nesting_and_long_numbers_are_refused(file, text, message):
    with pytest.raises(dp.DiffphysError, match=message):
        dp.load(file(text))


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([ball(1e-20)], "float32 cannot hold the inertia"),
        ([ball(1e15)], "float32 cannot hold the inertia"),
        ([ball(mass=1e-30)], "too small for float32"),
        ([ball(position=(1e7, 0, 0))], "float32 resolves only 1 m"),
        ([ball(inertia=(1, 1, 5))], "no body has the moments"),
        ([ball(), rod("d", "world", "b", 1), rod("e", "world", "b", 2)], '"e".* within 1 m'),
        (
            [
                ball(),
                rod("d", "world", "b", 1, rope=True),
                rod("e", "world", "b", 5, anchor_a=(2, 0, 0)),
            ],
            '"e".* within 3 m',
        ),
    ],
)
def test_a_scene_that_cannot_exist_gets_a_warning(parts, message):
    with pytest.warns(dp.DiffphysWarning, match=message):
        dp.build(parts)


def test_messages_say_that_there_is_no_actuator_and_repeat_no_name():
    state, params = dp.build(ball(), dp.Hinge("h", "world", "b"))
    with pytest.raises(dp.DiffphysError, match="has no actuators"):
        dp.JointSpace(params).control(inputs=[1.0])
    with pytest.raises(dp.DiffphysError, match="has no actuators"):
        dp.step(state, params, {"h.input": 1.0})
    assert suggestion("bal", ["ball", "ball"]) == 'Did you mean "ball"?'


@pytest.mark.parametrize(("steps", "every"), [(0, 1), (120, 3), (1013, 2)])
def test_a_run_in_pieces_is_the_same_rollout(steps, every):
    scene = dp.build(dp.Plane("floor"), ball(position=(0, 0, 0.3), restitution=0.9))
    whole, pieces = dp.rollout(*scene, steps, every=every), run_scene(*scene, steps, every=every)
    assert_array_equal(pieces.time, whole.time)
    assert_array_equal(pieces["b.position"], whole["b.position"])
    assert_array_equal(pieces.final["b.velocity"], whole.final["b.velocity"])


@pytest.mark.slow
def test_a_long_run_shows_progress_and_ctrl_c_stops_it(file, tmp_path):
    options = "--out", tmp_path / "o.csv", "--steps", "200000000", "--every", "1000000"
    command = [
        sys.executable,
        "-m",
        "diffphys",
        "simulate",
        file("gravity=[0,0,0]\n" + BALL),
        *options,
    ]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert "Simulating" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert not (tmp_path / "o.csv").exists()


def test_a_write_removes_the_partial_files_of_killed_writers_only(tmp_path):
    fcntl = pytest.importorskip("fcntl")
    killed, living, users = (tmp_path / f".{stem}.partial" for stem in ("a" * 16, "b" * 16, "mine"))
    for path in (killed, living, users):
        path.write_text("half")
    with living.open() as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        write_file(tmp_path / "out", "whole")
    assert set(tmp_path.iterdir()) == {living, users, tmp_path / "out"}
