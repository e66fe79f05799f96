"""Pyramidal contact, against closed forms and against MuJoCo."""

from functools import cache

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.scenes import final

import diffphys as dp

G, K, C, MU = 9.81, 2000.0, 60.0, 0.5
FLOOR = dp.Plane("floor")


@cache
def ball():
    """A ball of 1 kg that cannot roll, and that is 1 mm deep in the floor."""
    like = {"mass": 1.0, "friction": MU, "inertia": (1e6, 1e6, 1e6), "position": (0, 0, 0.099)}
    body = dp.Body("ball", dp.Sphere(0.1), **like)
    return dp.build(FLOOR, body, contact="pyramidal", contact_stiffness=K, contact_damping=C)


@pytest.mark.slow
def test_it_sinks_as_an_oscillator_with_added_mass_and_creeps_with_true_gradients():
    def motion(values):
        sunk = final(ball(), values, 24)["ball.position[2]"]
        crept = final(ball(), values | {"gravity": (0.1, 0, -G)}, 240)["ball.velocity[0]"]
        return jnp.array([0.1 - sunk, crept])

    def expected(values):
        k, c = values["contact_stiffness"], values["contact_damping"]
        mass = 1 + c**2 / (4 * k)
        decay, t = c / (2 * mass), 0.1
        rate = (k / mass - decay**2) ** 0.5
        wave = jnp.exp(-decay * t) * (jnp.cos(rate * t) + decay / rate * jnp.sin(rate * t))
        return jnp.array([G / k + (0.001 - G / k) * wave, 0.2 / (c * values["ball.friction"] ** 2)])

    values = {"contact_stiffness": K, "contact_damping": C, "ball.friction": MU}
    assert_allclose(motion(values), expected(values), rtol=0.01)
    ours, theirs = (jax.jacfwd(f)(values) for f in (motion, expected))
    for name in values:
        assert_allclose(
            ours[name] * values[name], theirs[name] * values[name], rtol=0.02, atol=2e-5
        )


@pytest.mark.slow
def test_the_force_on_a_ball_that_creeps_balances_its_weight():
    values = {"gravity": (0.1, 0.2, -G)}
    force = dp.read(final(ball(), values, 240), ball()[1].replace(values), "ball.contact_force")
    assert_allclose(force, (-0.1, -0.2, G), atol=0.01)


@pytest.mark.slow
def test_a_sliding_ball_hops_and_stops_as_in_mujoco():
    """With an impedance of 0.99, MuJoCo's added mass is 1% below that of critical damping."""
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco><option timestep="1e-4"/>
        <default><geom friction="{MU}" solimp="0.99 0.99 0.001" solref="0.02 1"/></default>
        <worldbody><geom type="plane" size="1 1 1"/><body pos="0 0 0.11"><freejoint/>
        <inertial pos="0 0 0" mass="1" diaginertia="1e6 1e6 1e6"/><geom size="0.1"/>
        </body></worldbody></mujoco>""")
    data, mass = mujoco.MjData(model), 4 * 99 / (2 * MU**2 * (1 + MU**2))
    data.qvel[:3] = velocity = (1.0, 0.0, -1.0)
    values = {"ball.position[2]": 0.11, "ball.velocity": velocity}
    values |= {"contact_stiffness": mass / (0.99 * 0.02**2), "contact_damping": mass * 100 / 0.99}
    for steps in (12, 24, 36, 48):
        mujoco.mj_step(model, data, 500)
        assert_allclose(final(ball(), values, steps)["ball.position"], data.qpos[:3], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("stiffness", [1e3, 1e6, 1e10])
@pytest.mark.parametrize("damping", [0.0, 100.0, 1e4])
def test_a_throw_gains_no_energy_at_any_stiffness(stiffness, damping):
    values = {"contact_stiffness": stiffness, "contact_damping": damping}
    end = final(ball(), values | {"ball.position[2]": 0.3, "ball.velocity": (2, 1, 0)}, 240)
    height, velocity = end["ball.position[2]"], np.asarray(end["ball.velocity"])
    assert G * height + velocity @ velocity / 2 < G * 0.3 + 2.5
    assert height > 0 or damping / stiffness > 1  # it rises again over about that many seconds


@pytest.mark.parametrize(
    ("count", "fields", "message"),
    [(18, {}, "108 degrees of freedom"), (1, {"rolling_friction": 0.01}, "rolling or spinning")],
)
def test_a_scene_that_it_cannot_solve_is_refused(count, fields, message):
    balls = [dp.Body(f"b{x}", dp.Sphere(0.1), position=(x, 0, 1), **fields) for x in range(count)]
    with pytest.raises(dp.DiffphysError, match=f"does not work with {message}"):
        dp.build(FLOOR, balls, contact="pyramidal")
