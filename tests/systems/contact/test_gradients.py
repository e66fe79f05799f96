"""Gradients through contacts that are solved together with joints, or with each other."""

from functools import cache, partial
from itertools import pairwise

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.finite_differences import assert_slope_matches
from support.linkages import Y
from support.reference import G, jacobian, quaternion
from support.scenes import WEIGHTLESS, final

import diffphys as dp

pytestmark = pytest.mark.slow
DT, STEPS = 1 / 240, 48
HAMMER = np.r_[0.8, -0.15, 5 + 4 * np.sin(1.7 * np.arange(STEPS))]
"""The restitution, the floor's height, and the torque in each step."""


def hammer(backend):
    """A ball on an arm of 0.5 m, with 0.3 kg m^2 about its hinge, is driven into a floor."""
    like = {"mass": 1.0, "inertia": 0.05, "friction": 0.0, "restitution": 0.8}
    return dp.build(
        dp.Plane("floor", offset=-0.15),
        dp.Body("head", dp.Sphere(0.05), position=(0.5, 0, 0), **like),
        dp.Hinge("pivot", "world", "head", anchor=(0, 0, 0), axis=Y),
        gravity=WEIGHTLESS,
        backend=backend,
    )


def exact_hammer_angle(x):
    """The angle is a parabola in each step, and on each side of the one impact."""
    limit, angle, rate = np.arcsin(-(x[1] + 0.05) / 0.5), 0.0, 0.0
    for acceleration in x[2:] / 0.3:
        left = DT
        if angle + rate * DT + acceleration * DT**2 / 2 > limit:
            landing = np.sqrt(rate**2 + 2 * acceleration * (limit - angle))
            left, angle, rate = DT - (landing - rate) / acceleration, limit, -x[0] * landing
        angle, rate = angle + rate * left + acceleration * left**2 / 2, rate + acceleration * left
    assert rate < 0, "it has bounced"
    return angle


@cache
def hammer_slopes(mode, backend):
    state, params = hammer(backend)

    def angle(x):
        changed = params.replace({"head.restitution": x[0], "floor.offset": x[1]})
        end = dp.rollout(state, changed, controls={"pivot.torque": x[2:]}, record=[]).final
        return end["pivot.angle"], end["pivot.angle"]

    differentiate = {"forward": jax.jacfwd, "reverse": jax.grad}[mode]
    return jax.device_get(jax.jit(differentiate(angle, has_aux=True))(HAMMER))


def test_impact_of_a_jointed_body_under_a_changing_torque():
    (slopes, angle), exact = (
        hammer_slopes("reverse", "native"),
        jacobian(exact_hammer_angle, HAMMER),
    )
    assert angle == pytest.approx(exact_hammer_angle(HAMMER), rel=0.002)
    assert_allclose(slopes[:2], exact[:2], rtol=0.01)
    assert_allclose(slopes[2:], exact[2:], rtol=0.01, atol=1e-3 * abs(exact[2:]).max())


@pytest.mark.parametrize(
    ("mode", "backend"), [("forward", "native"), ("forward", "xla"), ("reverse", "xla")]
)
def test_forward_and_reverse_mode_agree_on_each_backend(mode, backend):
    found, expected = hammer_slopes(mode, backend)[0], hammer_slopes("reverse", "native")[0]
    assert_allclose(found, expected, rtol=1e-3, atol=1e-4 * abs(expected[2:]).max())


def test_box_that_slides_on_another_while_it_slides_and_after_it_sticks():
    """Friction drags the lower box along a frictionless floor. They stick after 0.17 s."""
    scene = dp.build(
        dp.Plane("floor"),
        dp.Body("sled", dp.Box((1.0, 0.4, 0.1)), mass=2.0, position=(0, 0, 0.05)),
        dp.Body("crate", dp.Box((0.2, 0.2, 0.1)), mass=1.0, position=(0, 0, 0.15)),
        dp.Pair("sled", "crate", friction=0.4),
        dp.Pair("sled", "floor", friction=0.0),
    )
    state, params = scene[0].replace({"crate.velocity": (1, 0, 0)}), scene[1]
    names, x = ("sled_crate.friction", "crate.mass", "sled.mass"), np.array([0.4, 1.0, 2.0])

    def travel(x, step):
        path = dp.rollout(state, params.replace(dict(zip(names, x, strict=True))), 72)
        return path["sled.position[0]"][step]

    def exact(x, time):
        friction, crate, sled = x
        acceleration = friction * G * crate / sled
        sliding = min(time, 1 / (friction * G + acceleration))
        return acceleration * sliding * (time - sliding / 2)

    run = jax.jit(jax.value_and_grad(travel))
    for step in (24, 72):
        value, slopes = run(x, step)
        assert value == pytest.approx(exact(x, step * DT), rel=0.002)
        assert_allclose(slopes, jacobian(partial(exact, time=step * DT), x), rtol=0.01)


def test_ball_that_bounces_on_a_resting_chain_of_14_links():
    """The chain and the ball are one island of 15 bodies."""
    links = [f"link{i}" for i in range(14)]
    like = {"mass": 0.5, "orientation": quaternion([0, np.pi / 2, 0]), "group": 2, "mask": 1}
    parts = [
        dp.Body(name, dp.Capsule(0.05, 0.2), position=(0.3 * i, 0, 0.05), **like)
        for i, name in enumerate(links)
    ]
    parts += [
        dp.Hinge(f"{b}_joint", a, b, anchor=(0.15 + 0.3 * i, 0, 0.05), axis=Y)
        for i, (a, b) in enumerate(pairwise(links))
    ]
    ball = dp.Body("ball", dp.Sphere(0.1), mass=1.0, restitution=0.6)
    with jax.enable_x64():
        scene = dp.build(dp.Plane("floor"), parts, ball)
        values = {
            "ball.position": np.array([1.81, 0.004, 0.3]),
            "ball.velocity": np.array([0.3, 0.0, -2.0]),
            "ball.restitution": np.array(0.6),
            "ball.radius": np.array(0.1),
        }

        def landing(values):
            end = final(scene, values, 24)
            return end["ball.position"].sum(), end["ball.velocity[2]"]

        run = jax.jit(jax.value_and_grad(landing, has_aux=True))
        (_, rising), gradient = run(values)
        assert rising > 0.5
        for name in values:
            assert_slope_matches(values, lambda values: run(values)[0][0], gradient, name)
