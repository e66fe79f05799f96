"""Exact Jacobians, and the cases in which a fit takes differences instead."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.reference import damped_oscillation
from support.scenes import WEIGHTLESS, oscillator

import diffphys as dp

pytestmark = pytest.mark.optimised
TIME = np.arange(100) / 50
FREE = {"spring.stiffness": (1, 200), "spring.damping": (0, 5)}


def swing():
    exact = 1 + damped_oscillation(TIME, 0.1, 0.3, 0.5, 40.0, 0.4)
    return dp.Trajectory(TIME, {"bob.position[0]": np.random.default_rng(0).normal(exact, 1e-3)})


def test_the_default_is_exact_and_agrees_with_differences():
    exact, differences = (
        dp.fit(*oscillator(42, 1.0), swing(), FREE, starts=1, **options)
        for options in ({}, {"jacobian": "differences"})
    )
    assert (exact.jacobian, differences.jacobian) == ("exact", "differences")
    assert exact.values == pytest.approx(differences.values, rel=1e-3)
    assert exact.standard_errors == pytest.approx(differences.standard_errors, rel=0.02)


def on_a_staircase(state, params):
    return state["time"] * jnp.round(200 * params["spring.damping"]) / 200


def by_a_callback(state, params):
    value = state["time"] * params["spring.damping"]
    return jax.pure_callback(np.array, value, value, vmap_method="expand_dims")


@pytest.mark.parametrize("gauge", [on_a_staircase, by_a_callback])
def test_a_value_without_a_useful_derivative_is_fitted_by_differences(gauge):
    data, free = dp.Trajectory(TIME, {"gauge": 0.4 * TIME}), {"spring.damping": (0, 5)}
    result = dp.fit(*oscillator(40, 1.0), data, free, sensors={"gauge": gauge}, starts=1)
    assert result.jacobian == "differences"
    assert result.values["spring.damping"] == pytest.approx(0.4, abs=0.005)


def test_a_determined_ratio_is_reported_as_a_combination():
    with pytest.warns(dp.DiffphysWarning, match="Not determined"):
        result = dp.fit(*oscillator(42, 0.5), swing(), FREE | {"bob.mass": (0.1, 2)}, starts=1)
    assert len(result.combinations) == 2 and "Determined combination" in str(result)
    truth = {"spring.stiffness": 40.0, "spring.damping": 0.4, "bob.mass": 0.5}
    for combination in result.combinations:
        terms = [weight * truth[name] for name, weight in combination["weights"].items()]
        assert abs(sum(terms) - combination["value"]) < 4 * combination["standard_error"]
        assert combination["standard_error"] < 0.01 * abs(terms[0])


@pytest.mark.slow
def test_standard_errors_of_200_numbers_are_those_of_linear_regression():
    time, count = np.arange(1, 1001) / 240, 200
    basis = np.cos(np.pi * np.outer(time / time[-1], np.arange(count)))
    truth, noise = np.random.default_rng(0).uniform(-1, 1, count), 0.05
    data = dp.Trajectory(time, {"gauge": np.random.default_rng(1).normal(basis @ truth, noise)})

    def gauge(state, params):
        return jnp.cos(jnp.pi * state["time"] / time[-1] * jnp.arange(count)) @ params["f.c"]

    holder = dp.Force("f", lambda state, params: {}, params={"c": np.zeros(count)})
    scene = dp.build(dp.Body("rock", None, mass=1.0), holder, gravity=WEIGHTLESS)
    options = {"sensors": {"gauge": gauge}, "loss": "squares", "jacobian": "exact"}
    result = dp.fit(*scene, data, {"f.c": (-2, 2)}, **options)
    assert_allclose(result.values["f.c"], np.linalg.lstsq(basis, data["gauge"])[0], atol=1e-3)
    expected = noise * np.sqrt(np.diag(np.linalg.inv(basis.T @ basis)))
    assert_allclose(result.standard_errors["f.c"], expected, rtol=0.15)
