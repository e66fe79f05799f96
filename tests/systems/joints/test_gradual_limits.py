"""Limits with a time constant, against a critically damped oscillator."""

import jax
import jax.numpy as jnp
import pytest
from numpy.testing import assert_allclose
from support.scenes import WEIGHTLESS, final

import diffphys as dp

pytestmark = pytest.mark.slow
TAU, SHARE = 0.05, 0.95


def slider(**fields):
    joint = dp.Slider("rail", "world", "cart", axis=(1, 0, 0), **{"upper": 0.0} | fields)
    return dp.build(dp.Body("cart", dp.Sphere(0.1), mass=3.0), joint, gravity=WEIGHTLESS)


def test_it_stops_the_axis_over_its_time_constant_with_true_gradients():
    scene = slider(limit_time_constant=TAU)

    def depth(tau, speed):
        values = {"rail.limit_time_constant": tau, "cart.position[0]": -0.01}
        return final(scene, values | {"cart.velocity[0]": speed}, 8)["rail.offset"]

    def expected(tau, speed):
        """The limit supplies 95% of the oscillator's acceleration."""
        t, decay = 8 / 240 - 0.01 / speed, SHARE / tau
        rate = jnp.sqrt(SHARE / tau**2 - decay**2)
        return speed * jnp.exp(-decay * t) * jnp.sin(rate * t) / rate

    ours, theirs = (jax.value_and_grad(f, (0, 1))(TAU, 1.0) for f in (depth, expected))
    assert_allclose(jax.tree.leaves(ours), jax.tree.leaves(theirs), rtol=0.04)


def test_a_steady_load_passes_it_by_a_twentieth_of_a_springs_deflection():
    end = final(slider(limit_time_constant=TAU), {"gravity": (10, 0, 0)}, 240)
    assert end["rail.offset"] == pytest.approx(10 * TAU**2 * (1 - SHARE) / SHARE, rel=0.03)


def test_it_excludes_a_compliance():
    with pytest.raises(dp.DiffphysError, match="either limit_compliance or limit_time_constant"):
        slider(limit_time_constant=TAU, limit_compliance=0.1)
