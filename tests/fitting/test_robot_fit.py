"""Inertial parameters, and fits by inverse dynamics to the torques that MuJoCo computes."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation
from support.scenes import WEIGHTLESS

import diffphys as dp
from diffphys.fitting.inertial import InertialCoordinates

pytestmark = pytest.mark.optimised
ARM = Path(__file__).parents[2] / "configs" / "arm.urdf"
JOINTS, LINKS = ("shoulder", "elbow", "wrist"), ("upper_arm", "forearm", "hand")
DAMPING = np.array([0.5, 0.2, 0.05])


def log(phase=0.0):
    """Sums of two sinusoids at 500 Hz, and their torques with noise."""
    model = mujoco.MjModel.from_xml_path(str(ARM))
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
    model.dof_damping[:] = DAMPING
    data, time, rates = (
        mujoco.MjData(model),
        np.arange(2000) / 500,
        np.outer([1, 2.7], [3, 4.3, 5.9]),
    )
    waves, torques = np.exp(1j * (time[:, None, None] * rates + phase)) * [[0.8], [0.2]], []
    for wave in waves:
        data.qpos, data.qvel, data.qacc = (((1j * rates) ** n * wave).real.sum(0) for n in range(3))
        mujoco.mj_inverse(model, data)
        torques.append(data.qfrc_inverse.copy())
    noisy = np.random.default_rng(0).normal(torques, 0.005 * np.std(torques, 0))
    channels = {
        f"{joint}.angle": rows for joint, rows in zip(JOINTS, waves.real.sum(1).T, strict=True)
    }
    controls = {f"{joint}.torque": rows for joint, rows in zip(JOINTS, noisy.T, strict=True)}
    return dp.Trajectory(time, channels, controls)


def arm():
    overrides = {joint: {"damping": 0.1, "friction": 0.0} for joint in JOINTS}
    state, true = dp.load(ARM, overrides=overrides)
    wrong = {f"{link}.mass": 1.4 * true[f"{link}.mass"] for link in LINKS}
    return state, true.replace(wrong), true


def test_inverse_dynamics_finds_the_base_parameters():
    state, params, true = arm()
    free = {f"{link}.inertial": (0.25, 4) for link in LINKS}
    free |= {f"{joint}.damping": (0, 2) for joint in JOINTS}
    with pytest.warns(dp.DiffphysWarning, match="Not determined"):
        result = dp.fit(state, params, log(), free, method="inverse_dynamics", held_out=log(1.0))
    assert_allclose([result.values[f"{joint}.damping"] for joint in JOINTS], DAMPING, rtol=0.01)
    for name, error in result.held_out_errors.items():
        assert error < 0.005 * log()[name].std()
        assert (
            np.nanmax(abs(result.predictions[1][name] - log(1.0)[name])) < 0.05 * log()[name].std()
        )
    space = dp.JointSpace(params)
    posed = space.set(state, [0.3, -0.4, 0.5])
    fitted = params.replace(result.values)
    assert_allclose(space.mass_matrix(posed, fitted), space.mass_matrix(posed, true), atol=2e-3)
    assert result.combinations


@pytest.mark.slow
def test_inverse_dynamics_then_simulation():
    state, params, true = arm()
    free = {f"{link}.mass": (0.05, 5) for link in LINKS}
    free |= {f"{joint}.damping": (0, 2) for joint in JOINTS}
    result = dp.fit(state, params, log(), free, method="both", window=0.25)
    for link in LINKS:
        assert result.values[f"{link}.mass"] == pytest.approx(float(true[f"{link}.mass"]), rel=0.02)
    assert max(result.errors.values()) < 2e-3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cutoff": 200}, "cutoff is 200 Hz, but must be at most 100"),
        ({"cutoff": 1}, "lasts 3.998 s, but a cutoff of 1 Hz needs"),
        ({"window": 1}, "window is for simulation"),
        ({"free": {"elbow.anchor_a": (-1, 1)}}, 'cannot fit "elbow.anchor_a"'),
        ({"free": {"hand.inertial": (2, 4)}}, "factors around 1"),
        ({"free": {"elbow.inertial": (0.5, 2)}}, '"elbow" must be a body'),
        ({"recordings": dp.Trajectory(log().time, log().channels)}, "none of the controls"),
    ],
)
def test_bad_options_are_named(change, message):
    options = {"recordings": log(), "free": {"hand.mass": (0.1, 2)}, "method": "inverse_dynamics"}
    with pytest.raises(dp.DiffphysError, match=message):
        dp.fit(*arm()[:2], **options | change)


def test_all_inertial_coordinates_are_physically_consistent():
    params = arm()[2]
    coordinates = InertialCoordinates(params, "forearm")
    assert_allclose(coordinates.values(np.zeros(10))["forearm.mass"], params["forearm.mass"])
    mass, _, inertia = coordinates.values(
        np.random.default_rng(0).uniform(-3, 3, (999, 10))
    ).values()
    moments = np.linalg.eigvalsh(inertia)
    assert (mass > 0).all() and (moments[:, 0] + moments[:, 1] > moments[:, 2]).all()


@pytest.mark.slow
def test_a_pushed_body_gives_its_mass_and_whole_inertia():
    tensor = np.array([[0.05, 0.01, -0.005], [0.01, 0.06, 0.008], [-0.005, 0.008, 0.08]])
    torque, force, time = np.array([0.1, -0.05, 0.2]), np.array([1.0, 0, 0]), np.arange(120) / 60

    def euler(t, y):
        turn = Rotation.from_quat(y[:4], scalar_first=True).as_matrix()
        spin = turn @ np.linalg.solve(tensor, turn.T @ y[4:])
        return [-spin @ y[1:4] / 2, *(y[0] * spin + np.cross(spin, y[1:4])) / 2, *torque]

    start = [1, 0, 0, 0, *tensor @ [3.0, 2.0, 0.0]]
    turns = solve_ivp(euler, (0, 2), start, t_eval=time, rtol=1e-10, atol=1e-12).y[:4].T
    channels = {"b.orientation": turns, "b.position": np.outer(time**2 / 2, force / 2.0)}
    controls = {"b.torque": np.tile(torque, (120, 1)), "b.force": np.tile(force, (120, 1))}
    body = dp.Body("b", None, mass=1.5, inertia=0.07 * np.eye(3), center_of_mass=(0.01, 0, 0))
    data, free = dp.Trajectory(time, channels, controls), {"b.inertial": (0.25, 4)}
    result = dp.fit(*dp.build(body, gravity=WEIGHTLESS), data, free)
    assert result.values["b.mass"] == pytest.approx(2, rel=1e-3)
    assert_allclose(result.values["b.center_of_mass"], 0, atol=1e-4)
    assert_allclose(result.values["b.inertia"], tensor, atol=1e-4)
