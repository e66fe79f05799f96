"""Soft contact, and the gradient of a contact that has not happened, against closed forms."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.scenes import WEIGHTLESS, final, with_values

import diffphys as dp

G, K, C = 9.81, 2000.0, 20.0
SOFT = {"contact": "soft", "contact_stiffness": K, "contact_damping": C}
METHODS = ["sweeps", pytest.param("newton", marks=pytest.mark.slow)]


@cache
def ball(method):
    """A ball of 1 kg that cannot roll. With a second one in the scene, Newton's method is used."""
    like = {"mass": 1.0, "friction": 0.5, "inertia": (1e6, 1e6, 1e6)}
    places = [0, 9][: 1 + (method == "newton")]
    balls = [dp.Body(f"b{x}", dp.Sphere(0.1), position=(0, x, 0.1), **like) for x in places]
    return dp.build(dp.Plane("floor"), balls, **SOFT)


@pytest.mark.parametrize("method", METHODS)
def test_it_sinks_as_a_damped_oscillator_does_with_true_gradients(method):
    def depth(values):
        return 0.1 - final(ball(method), values, 24)["b0.position[2]"]

    def expected(values):
        k, c = values["contact_stiffness"], values["contact_damping"]
        decay = (c + k / 960) / 2
        rate, t = (k - decay**2) ** 0.5, 0.1
        wave = jnp.cos(rate * t) + decay / rate * jnp.sin(rate * t)
        return G / k * (1 - jnp.exp(-decay * t) * wave)

    values = {"contact_stiffness": K, "contact_damping": C}
    ours, theirs = (jax.tree.leaves(jax.value_and_grad(f)(values)) for f in (depth, expected))
    assert_allclose(ours, theirs, rtol=0.05)


@pytest.mark.parametrize("method", METHODS)
def test_any_stiffness_is_stable_and_bears_the_weight(method):
    values = {"contact_stiffness": 1e10, "b0.position[2]": 0.3}
    end = final(ball(method), values, 240)
    assert end["b0.position[2]"] == pytest.approx(0.1, abs=1e-5)
    force = dp.read(end, with_values(*ball(method), values)[1], "b0.contact_force")
    assert_allclose(force, (0, 0, G), atol=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_friction_holds_without_creep_and_then_is_coulombs(method):
    def speed(slope):
        values = {"gravity": (slope * G, 0, -G), "b0.position[2]": 0.1 - G / K}
        return final(ball(method), values, 240)["b0.velocity[0]"]

    assert abs(speed(0.4)) < 1e-4
    assert speed(0.7) == pytest.approx(0.2 * G, rel=0.01)


@pytest.mark.slow
def test_a_gradient_margin_changes_no_motion_and_feels_a_near_miss():
    """A ball hangs 2 cm over the floor. Its height then obeys z'' = -(10 / margin) e^-1 z."""
    parts = dp.Plane("floor"), dp.Body("ball", dp.Sphere(0.1), position=(0, 0, 0.12))
    plain, smooth = (
        dp.build(parts, gravity=WEIGHTLESS, **own) for own in ({}, {"gradient_margin": 0.02})
    )

    def height(start, scene, speed=0.0):
        values = {"ball.position[2]": start, "ball.velocity[2]": speed}
        return final(scene, values, 24)["ball.position[2]"]

    assert height(0.12, smooth, -1.0) == height(0.12, plain, -1.0) == pytest.approx(0.1, abs=1e-3)
    assert jax.grad(height)(0.12, plain) == 1
    expected = np.cos(0.1 * np.sqrt(10 / 0.02 / np.e))
    assert jax.grad(height)(0.12, smooth) == pytest.approx(expected, abs=1e-3)
