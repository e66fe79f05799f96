"""The sensors of sites, gravity compensation, and the drag of a medium."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp

G = 9.81
X_UP = (np.sqrt(0.5), 0, -np.sqrt(0.5), 0)
"""An orientation whose x is up, and whose z is backwards."""


def test_imu_and_load_cell_on_a_turning_arm():
    state, params = dp.build(
        dp.Body("arm", None, mass=2.0, inertia=0.1, position=(0.5, 0, 0)),
        dp.Hinge("pivot", "world", "arm", anchor=(0, 0, 0), axis=(0, 0, 1)),
        dp.Site("imu", "arm", position=(0.25, 0, 0), orientation=X_UP),
    )
    state = dp.reset(state, params, {"pivot.angle_rate": 4.0})
    state = dp.step(dp.step(state, params), params, {"pivot.torque": 0.3})
    rate, angle, gained = state["pivot.angle_rate"], state["pivot.angle"], 0.3 / 0.6

    def assert_reads(field, expected, atol=1e-4):
        assert_allclose(dp.read(state, params, field), expected, atol=atol, err_msg=field)

    assert_reads("imu.position", 0.75 * np.array([np.cos(angle), np.sin(angle), 0]))
    assert_reads("imu.velocity", 0.75 * rate * np.array([-np.sin(angle), np.cos(angle), 0]))
    assert_reads("imu.gyro", (rate, 0, 0))
    assert_reads("pivot.angle_acceleration", gained, 2e-3)
    assert_reads("imu.accelerometer", (G, 0.75 * gained, 0.75 * rate**2), 0.01)
    assert_reads("imu.reaction_force", (2 * G, gained, rate**2), 0.05)
    assert_reads("imu.reaction_torque", (0.1 * gained - 0.25 * gained, 0.25 * 2 * G, 0), 0.02)


def test_touch_and_range_finder_of_a_box_on_the_floor():
    state, params = dp.build(
        dp.Plane("floor"),
        dp.Body("box", dp.Box((0.2, 0.2, 0.2)), mass=2.0, position=(0, 0, 0.1)),
        dp.Body("post", dp.Sphere(0.5), motion="static", position=(-3, 0, 0.1), mask=0),
        dp.Site("sole", "box", orientation=X_UP),
        dp.Site("corner", "box", position=(0.1, 0.1, -0.1), radius=0.05),
        dp.Site("skyward", "box"),
    )
    state = dp.rollout(state, params, 24).final
    touch = [dp.read(state, params, f"{name}.touch") for name in ("sole", "corner")]
    assert_allclose(touch, [2 * G, 2 * G / 4], rtol=0.02)
    assert_allclose(dp.read(state, params, "sole.accelerometer"), (G, 0, 0), atol=0.01)
    assert dp.read(state, params, "sole.range") == pytest.approx(2.5, abs=1e-3)
    assert dp.read(state, params, "skyward.range") == 1000


@pytest.mark.slow
def test_terminal_speed_in_a_medium_and_its_gradients():
    cube = dp.Body("cube", dp.Box((0.1, 0.1, 0.1)), mass=0.1, gravity_compensation=0.5)
    state, params = dp.build(
        cube, dp.Medium("water", density=1000.0, viscosity=0.3, wind=(0, 0, 0.1))
    )
    names = ["water.density", "water.viscosity", "water.wind[2]", "cube.gravity_compensation"]

    def ours(values):
        return dp.rollout(state, params.replace(values), 240).final["cube.velocity[2]"]

    def exact(values):
        density, viscosity, wind, compensation = (values[name] for name in names)
        a, b, weight = (
            density * 0.1**2 / 2,
            6 * np.pi * viscosity * 0.05,
            0.1 * G * (1 - compensation),
        )
        return wind - (jnp.sqrt(b**2 + 4 * a * weight) - b) / (2 * a)

    found, expected = (jax.value_and_grad(f)(params.select(names)) for f in (ours, exact))
    assert_allclose(jax.tree.leaves(found), jax.tree.leaves(expected), rtol=1e-3)
