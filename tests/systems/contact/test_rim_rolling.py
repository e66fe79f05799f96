"""A tilted disc that rolls on its rim with its centre at rest, as Euler's disc does."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from support.reference import UP, G, quaternion, rotation

import diffphys as dp

pytestmark = pytest.mark.slow
PUCK, COIN = (0.06, 0.025), (0.012, 0.001)  # the radius, and half the thickness
STEADY = [(*size, np.radians(tilt), 0.0) for size in (PUCK, COIN) for tilt in (5, 20)]
STEADY += [(*COIN, np.radians(60), 0.0)]
DECAYING = [(*PUCK, np.radians(20), 1e-3), (*COIN, np.radians(20), 1e-4)]
FLAT = 0.02


def moments(radius, half):
    """Of a unit mass, across the axis and along it."""
    return radius**2 / 4 + half**2 / 3, radius**2 / 2


def steady(radius, half, tilt):
    """The angular velocity, the centre's height, and the rate of precession."""
    (across, along), sin, cos = moments(radius, half), np.sin(tilt), np.cos(tilt)
    reach, height = radius * cos - half * sin, half * cos + radius * sin
    scale = np.sqrt(G * sin * reach / (radius * (across * radius * cos - along * half * sin)))
    return scale * np.array([-reach, 0, height]), height, scale * radius / sin


def time_to_lie_flat(radius, half, tilt, friction):
    """By Euler's equations about the point of contact, which does not slip."""
    across, along = moments(radius, half)

    def rates(_, y):
        axis, spin = y[:3] / np.linalg.norm(y[:3]), y[3:]
        turning, uphill = np.cross(spin, axis), UP - axis[2] * axis
        sine = np.linalg.norm(uphill)
        uphill, change = uphill / sine, -(turning[2] * axis + axis[2] * turning) / sine
        arm = -half * axis - radius * uphill
        arm_rate = -half * turning - radius * (change - uphill * (uphill @ change))
        inertia = across * np.eye(3) + (along - across) * np.outer(axis, axis)
        torque = np.cross(arm, G * UP - np.cross(spin, arm_rate)) - np.cross(spin, inertia @ spin)
        torque -= friction * G * spin * (1 - UP) / np.hypot(*spin[:2])
        about_contact = inertia + arm @ arm * np.eye(3) - np.outer(arm, arm)
        return np.r_[turning, np.linalg.solve(about_contact, torque)]

    def flat(_, y):
        return np.hypot(y[0], y[1]) - FLAT

    flat.terminal = True
    start = np.r_[np.sin(tilt), 0, np.cos(tilt), steady(radius, half, tilt)[0]]
    return solve_ivp(rates, (0, 6), start, "DOP853", rtol=1e-7, atol=1e-9, events=flat).t[-1]


@pytest.fixture(scope="module")
def axes():
    """The disc's axis over 5 s, for each case."""
    cases = STEADY + DECAYING
    radius, half, tilt, friction = np.array(cases).T
    spin, height, _ = zip(*(steady(*case[:3]) for case in cases), strict=True)
    vary = {
        "disc.radius": radius,
        "disc.length": 2 * half,
        "disc.rolling_friction": friction,
        "disc.position": np.outer(height, UP),
        "disc.orientation": quaternion(np.outer(tilt, (0, 1, 0))),
        "disc.angular_velocity": np.array(spin),
    }
    disc = dp.Body("disc", dp.Cylinder(0.06, 0.05), friction=1.0, rolling_friction=0.0)
    paths = jax.device_get(dp.rollout_batch(*dp.build(dp.Plane("floor"), disc), 1200, vary=vary))
    return dict(zip(cases, (rotation(q).apply(UP) for q in paths["disc.orientation"]), strict=True))


@pytest.mark.parametrize("case", STEADY)
def test_disc_keeps_its_tilt_and_precesses_by_the_closed_form(axes, case):
    x, y, _ = axes[case].T
    assert np.unwrap(np.arctan2(y, x))[240] == pytest.approx(steady(*case[:3])[2], rel=0.02)
    assert_allclose(np.arcsin(np.hypot(x, y)), case[2], rtol=0.1)


@pytest.mark.parametrize("case", DECAYING)
def test_rolling_friction_lays_the_disc_flat_in_the_time_that_eulers_equations_give(axes, case):
    x, y, _ = axes[case].T
    found = np.argmax(np.hypot(x, y) < FLAT) / 240
    assert found == pytest.approx(time_to_lie_flat(*case), rel=0.15)
