"""Tied windows, on two masses of which only one is recorded."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from support.linkages import chain, double_pendulum
from support.scenes import WEIGHTLESS

import diffphys as dp

pytestmark = pytest.mark.optimised
TIME = np.arange(1001) / 50
FREE = {"hidden.mass": (0.2, 3), "link.stiffness": (5, 60)}


def recording(seed=0):
    """From the matrix exponential, with masses of 1 and 0.7 kg and springs of 40 and 25 N/m."""
    system = np.array([[0, 0, 1, 0], [0, 0, 0, 1], [-65, 25, 0, 0], [25 / 0.7, -25 / 0.7, 0, 0]])
    x = np.array([expm(system * t)[0] @ [0.1, -0.1, 0, 0] for t in TIME])
    return dp.Trajectory(
        TIME, {"seen.position[0]": np.random.default_rng(seed).normal(1 + x, 1e-3)}
    )


def scene():
    return dp.build(
        dp.Body("seen", None, mass=1.0, position=(1.1, 0, 0)),
        dp.Body("hidden", None, mass=1.0, position=(1.9, 0, 0)),
        dp.Spring("wall", "world", "seen", stiffness=40.0, rest_length=1.0),
        dp.Spring("link", "seen", "hidden", stiffness=18.0, rest_length=1.0),
        gravity=WEIGHTLESS,
    )


def test_ties_carry_an_unobserved_body_from_window_to_window():
    options = {"window": 0.5, "continuity": 10, "starts": 1, "held_out": recording(1)}
    result = dp.fit(*scene(), recording(), FREE, **options)
    for name, truth in {"hidden.mass": 0.7, "link.stiffness": 25}.items():
        assert result.values[name] == pytest.approx(truth, rel=2e-3)
        assert abs(result.values[name] - truth) < 4 * result.standard_errors[name] < 0.02 * truth
    assert max(*result.errors.values(), *result.held_out_errors.values()) < 1e-3


def test_untied_windows_warn_and_continuity_needs_a_window():
    with pytest.raises(dp.DiffphysError, match="Give a window too"):
        dp.fit(*scene(), recording(), FREE, continuity=10)
    with pytest.raises(dp.DiffphysWarning, match=r'where "hidden" is.*continuity'):
        dp.fit(*scene(), recording(), FREE, window=0.5)


@pytest.mark.slow
def test_a_double_pendulum_from_its_upper_angle_alone():
    time = np.arange(961) / 120
    angles = double_pendulum(time, start=(0.5, 0.0, 0.0, 0.0), tip_mass=2.0)
    data = dp.Trajectory(
        time, {"arm0_joint.angle": np.random.default_rng(0).normal(angles[0], 1e-3)}
    )
    state, params = dp.build(chain("arm", 2))
    state = dp.reset(state, params, {f"arm{i}_joint.angle": angles[i][0] for i in (0, 1)})
    result = dp.fit(state, params, data, {"arm1.mass": (0.3, 5)}, window=0.25, continuity=10)
    assert result.values["arm1.mass"] == pytest.approx(2, rel=0.01)
    assert_allclose(result.predictions[0]["arm0_joint.angle"], angles[0], atol=0.01)
