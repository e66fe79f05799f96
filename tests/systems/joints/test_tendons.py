"""Tendons and actuators, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp

G = 9.81


def sliders(*parts, **settings):
    """Bodies of 1 and 3 kg that slide along z."""
    each = (
        (dp.Body(name, None, mass=mass), dp.Slider(f"{name}_rail", "world", name, axis=(0, 0, 1)))
        for name, mass in (("light", 1.0), ("heavy", 3.0))
    )
    return dp.build(*each, *parts, **settings)


def slopes_match(ours, exact, values, rtol):
    """The value, and the gradient in every one of `values`, none of which may be zero."""
    (found, slopes), (expected, wanted) = (jax.value_and_grad(f)(values) for f in (ours, exact))
    assert_allclose(found, expected, rtol=rtol)
    for name in values:
        assert np.all(wanted[name] != 0)
        assert_allclose(slopes[name], wanted[name], rtol=rtol, err_msg=name)


def test_atwoods_machine():
    rope = dp.Tendon("rope", {"light_rail": -1.0, "heavy_rail": -1.0}, upper=0.0, armature=0.5)
    state, params = sliders(rope)
    path = dp.rollout(state, params, 120, record=["heavy_rail.offset", "energy"])
    assert path["heavy_rail.offset"][-1] == pytest.approx(-G * 2 / 4 * 0.5**2 / 2, rel=1e-4)
    assert dp.read(path.final, params, "rope.tension") == pytest.approx(2 * G * 3 / 4, rel=1e-3)
    assert dp.read(path.final, params, "heavy_rail.offset_acceleration") == pytest.approx(
        -G / 2, rel=1e-3
    )
    assert np.ptp(path["energy"]) < 1e-3


@pytest.mark.slow
def test_spring_damper_friction_armature_and_motor_and_their_gradients():
    """They make a damped oscillator, which is followed for less than half a period."""
    fields = {
        "stiffness": 3.0,
        "rest": 0.2,
        "slack": 0.1,
        "damping": 0.4,
        "friction": 0.2,
        "armature": 0.5,
    }
    motor = {"motor_stiffness": 2.0, "motor_damping": 0.3, "target": -1.0, "target_rate": 0.5}
    tendon = dp.Tendon("t", {"heavy_rail": 2.0}, **fields, **motor)
    state, params = sliders(tendon, gravity=(0, 0, 0))
    state, steps = dp.reset(state, params, {"heavy_rail.offset": 1.0}), 120

    def ours(values):
        return dp.rollout(state, params.replace(values), steps).final["heavy_rail.offset"]

    def exact(values):
        v = {name[2:]: value for name, value in values.items()}
        weight = v["weights"][0]
        mass, k = 3 / weight**2 + v["armature"], v["stiffness"] + v["motor_stiffness"]
        pull = v["stiffness"] * (v["rest"] + v["slack"]) + v["motor_stiffness"] * v["target"]
        rest = (pull + v["motor_damping"] * v["target_rate"] + v["friction"]) / k
        decay, time = (v["damping"] + v["motor_damping"]) / (2 * mass), steps / 240
        omega = jnp.sqrt(k / mass - decay**2)
        wave = jnp.cos(omega * time) + decay / omega * jnp.sin(omega * time)
        return (rest + (weight - rest) * jnp.exp(-decay * time) * wave) / weight

    names = [f"t.{name}" for name in (*fields, *motor, "weights")]
    slopes_match(ours, exact, params.select(names), 5e-3)


@pytest.mark.slow
def test_limits_of_length_and_of_effort_and_their_gradients():
    strong = {"motor_stiffness": 1e3, "min_effort": -2.0, "max_effort": 3.0}
    bodies = [dp.Body(name, None, mass=1.0) for name in "abcd"]
    rails = [dp.Slider(f"{name}_rail", "world", name, axis=(1, 0, 0)) for name in "abcd"]
    state, params = dp.build(
        bodies,
        rails,
        dp.Tendon("up", {"a_rail": 1.0}, target=9.0, **strong),
        dp.Tendon("down", {"b_rail": 1.0}, target=-9.0, **strong),
        dp.Tendon("long", {"c_rail": 2.0}, upper=0.1, stiffness=5.0, rest=1.0),
        dp.Tendon("short", {"d_rail": 2.0}, lower=-0.1, stiffness=5.0, rest=-1.0),
    )

    def ours(values):
        end = dp.rollout(state, params.replace(values), 120).final
        return sum(n * end[f"{name}_rail.offset"] for n, name in enumerate("abcd", 1))

    def exact(v):
        pushed = (v["up.max_effort"] + 2 * v["down.min_effort"]) * 0.5**2 / 2
        return pushed + (3 * v["long.upper"] + 4 * v["short.lower"]) / 2

    names = ["up.max_effort", "down.min_effort", "long.upper", "short.lower"]
    slopes_match(ours, exact, params.select(names), 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("contact", ["impulse", "barrier"])
def test_rope_through_sites_swings_as_a_pendulum_in_any_batch(contact):
    state, params = dp.build(
        dp.Plane("floor", offset=-5.0),
        dp.Body("bob", dp.Sphere(0.05), position=(np.sin(0.1), 0, -np.cos(0.1))),
        dp.Site("hook", "world"),
        dp.Site("eye", "bob"),
        dp.Tendon("rope", ["hook", "eye"], upper=1.0),
        contact=contact,
    )
    lengths = np.array([1.0, 1.0])
    path = dp.rollout_batch(*dp.batch(state, params, {"rope.upper": lengths}), 240)
    swing = 0.1 * np.cos(np.sqrt(G) / (1 + 0.1**2 / 16) * np.arange(241) / 240)
    assert_allclose(path["bob.position[0]"], [np.sin(swing)] * 2, atol=2e-4)


@pytest.mark.slow
def test_actuators_lag_offset_limits_and_wrench_and_their_gradients():
    state, params = sliders(
        dp.Body("rocket", None, mass=2.0, inertia=1.0),
        dp.Site("nozzle", "rocket", position=(0.1, 0.2, 0), orientation=(1, 0.02, 0.03, 0.01)),
        dp.Actuator("lag", "light_rail", gain=2.0, offset=0.5, time_constant=0.2, input=1.5),
        dp.Actuator("high", "heavy_rail", input=9.0, max_effort=4.0),
        dp.Actuator("low", "heavy_rail", input=-9.0, min_effort=-1.0),
        dp.Actuator("jet", "nozzle", force=(0.1, 0.2, 0.3), torque=(0.02, 0.03, 0.01), input=1e-2),
        gravity=(0, 0, 0),
    )
    time, mix = 0.25, jnp.array([100.0, 200.0, 400.0])

    def ours(values):
        end = dp.rollout(state, params.replace(values), 60).final
        rocket = end["rocket.velocity"] + end["rocket.angular_velocity"]
        return end["light_rail.offset_rate"] + end["heavy_rail.offset_rate"] + rocket @ mix

    def exact(v):
        lagged = time + v["lag.time_constant"] * jnp.expm1(-time / v["lag.time_constant"])
        light = v["lag.gain"] * v["lag.input"] * lagged + v["lag.offset"] * time
        heavy = (v["high.max_effort"] + v["low.min_effort"]) / 3 * time
        turn = v["nozzle.orientation"] / jnp.linalg.norm(v["nozzle.orientation"])
        force, torque = (dp.rotations.rotate(turn, v[f"jet.{n}"]) for n in ("force", "torque"))
        rocket = force / 2 + torque + jnp.cross(v["nozzle.position"], force)
        return light + heavy + 1e-2 * time * rocket @ mix

    names = ["lag.gain", "lag.offset", "lag.time_constant", "lag.input", "high.max_effort"]
    names += ["low.min_effort", "jet.force", "jet.torque", "nozzle.position", "nozzle.orientation"]
    slopes_match(ours, exact, params.select(names), 5e-3)


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (lambda: dp.Tendon("t", {"light_rale": 1.0}), 'Did you mean "light_rail"'),
        (lambda: dp.Tendon("t", ["light"]), "at least two sites"),
        (
            lambda: dp.Tendon("t", {"light_rail": 1.0}, target=1.0),
            "Give the tendon a motor_stiffness",
        ),
        (lambda: dp.Actuator("a", "light_rail", force=(1, 0, 0)), "at a site, and only there"),
        (lambda: dp.Actuator("a", "light_rail", drives="target_rate"), "needs a motor"),
        (lambda: dp.Site("s", "ligth"), 'Did you mean "light"'),
    ],
)
def test_mistake_is_named(part, message):
    with pytest.raises(dp.DiffphysError, match=message):
        sliders(part())
