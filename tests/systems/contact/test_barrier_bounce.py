"""Restitution in barrier contact."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.reference import bouncing_height
from support.scenes import WEIGHTLESS

import diffphys as dp

MARGIN = 1e-3


def ball():
    body = dp.Body("ball", dp.Sphere(0.1), mass=1.0, position=(0, 0, 1), restitution=0.6)
    return dp.build(dp.Plane("floor"), body, contact="barrier")


def test_a_ball_bounces_at_the_margin_from_any_height_and_comes_to_rest():
    heights = np.linspace(0.6, 1.0, 64)
    scene = ball()
    z = dp.rollout_batch(*scene, 720, vary={"ball.position[2]": heights})["ball.position[2]"]
    expected = [bouncing_height(0.6, height - MARGIN, 0.0, 0.6) + MARGIN for height in heights]
    assert_allclose(z[:, 144], expected, atol=1e-3)
    assert z.min() > 0.1 and (z[:, -1] < 0.1 + MARGIN).all()


@pytest.mark.slow
def test_the_gradient_in_restitution_is_the_closed_forms():
    state, params = ball()
    found = jax.grad(lambda p: dp.rollout(state, p, 144).final["ball.position[2]"])(params)
    start = float(state["ball.position[2]"]) - MARGIN
    higher, lower = (bouncing_height(0.6, start, 0.0, 0.6 + d) for d in (1e-6, -1e-6))
    assert found["ball.restitution"] == pytest.approx((higher - lower) / 2e-6, rel=0.01)


@pytest.mark.slow
def test_two_balls_part_at_restitution_times_their_approach():
    balls = [
        dp.Body(name, dp.Sphere(0.1), position=(x, 0, 0), velocity=(v, 0, 0), restitution=0.5)
        for name, x, v in [("a", 0.0, 4.0), ("b", 0.5, 0.0)]
    ]
    final = dp.rollout(*dp.build(balls, gravity=WEIGHTLESS, contact="barrier"), 60).final
    assert_allclose([final["a.velocity[0]"], final["b.velocity[0]"]], [1, 3], rtol=0.01)
