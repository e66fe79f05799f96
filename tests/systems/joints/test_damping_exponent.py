"""A damper whose effort grows with a power of the rate."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.scenes import WEIGHTLESS

import diffphys as dp


def coasting(exponent):
    """The rate after 0.5 s of 2 dv/dt = -3 v^n, from 4 m/s."""
    return (4 ** (1 - exponent) - (1 - exponent) * 1.5 * 0.5) ** (1 / (1 - exponent))


@pytest.mark.parametrize("owner", ["rail", pytest.param("cable", marks=pytest.mark.slow)])
def test_a_slider_coasts_as_the_closed_form(owner):
    damper = {"damping": 3.0, "damping_exponent": 0.5}
    state, params = dp.build(
        dp.Body("cart", None, mass=2.0, velocity=(4, 0, 0)),
        dp.Slider("rail", "world", "cart", axis=(1, 0, 0), **damper if owner == "rail" else {}),
        [dp.Tendon("cable", {"rail": 1.0}, **damper)] * (owner == "cable"),
        gravity=WEIGHTLESS,
    )

    def rate(exponent):
        changed = params.replace({f"{owner}.damping_exponent": exponent})
        return dp.rollout(state, changed, 120).final["rail.offset_rate"]

    for exponent in (0.5, 2.0):
        value, slope = jax.jvp(rate, [exponent], [1.0])
        assert value == pytest.approx(coasting(exponent), rel=2e-3)
        expected = (coasting(exponent + 1e-6) - coasting(exponent - 1e-6)) / 2e-6
        assert slope == pytest.approx(expected, rel=0.01)
    assert_allclose(dp.JointSpace(params).inverse_dynamics(state, params, np.ones(1)), 8, rtol=1e-4)
