from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from support.reference import G, jacobian
from support.scenes import WEIGHTLESS, ball, cube, final

import diffphys as dp

PENALTY = {"contact": "penalty"}


def height_after_bounce(x, duration=0.8, hunt_crossley=False):
    """A 1 kg ball of radius 0.1 on a spring and a damper that can only push."""
    height, stiffness, damping = x
    time = np.sqrt(2 * (height - 0.1) / G)

    def push(_, y):
        if hunt_crossley:
            return -stiffness * y[0] * (1 - damping * y[1])
        return -stiffness * y[0] - damping * y[1]

    push.terminal, push.direction = True, -1
    path = solve_ivp(
        lambda t, y: [y[1], push(t, y) - G],
        (time, duration),
        [0, -G * time],
        "DOP853",
        rtol=1e-12,
        atol=1e-13,
        events=push,
    )
    (gap, speed), left = path.y[:, -1], duration - path.t[-1]
    return 0.1 + gap + speed * left - G * left**2 / 2


def height_and_gradient(scene, names):
    def height(x):
        return final(scene, dict(zip(names, x, strict=True)), 192)["ball.position[2]"]

    return jax.jit(jax.value_and_grad(height))


def test_bounce_and_its_gradients_match_an_ode_solver_from_every_start():
    names = ["ball.position[2]", "contact_stiffness", "contact_damping"]
    scene = ball(settings=PENALTY)
    engine = height_and_gradient(scene, names)
    for height in np.linspace(1, 1.005, 11):
        x = np.array([height, 1e4, 20.0])
        value, gradient = engine(x)
        expected = jacobian(lambda scale, x=x: height_after_bounce(x * scale), np.ones(3)) / x
        assert value == pytest.approx(height_after_bounce(x), rel=0.005)
        assert_allclose(gradient[1:], expected[1:], rtol=0.01)
        assert gradient[0] == pytest.approx(expected[0], rel=0.05)  # ripples: see docs/gradients.md


@pytest.mark.slow
@pytest.mark.parametrize("name", ["contact_dissipation", "floor_ball.dissipation"])
def test_a_hunt_crossley_bounce_has_gradients_without_ripple(name):
    names = ["ball.position[2]", "contact_stiffness", name]
    pairs = [dp.Pair("floor", "ball", dissipation=0.0)] * ("." in name)
    parts = dp.Plane("floor"), dp.Body("ball", dp.Sphere(0.1), mass=1.0), pairs
    scene = dp.build(parts, **PENALTY, contact_dissipation=0.0)
    engine = height_and_gradient(scene, names)
    for height in np.linspace(1, 1.005, 11):
        x = np.array([height, 1e4, 0.1])
        value, gradient = engine(x)
        exact = partial(height_after_bounce, hunt_crossley=True)
        expected = jacobian(lambda scale, x=x, f=exact: f(x * scale), np.ones(3)) / x
        assert value == pytest.approx(exact(x), rel=0.005)
        assert_allclose(gradient[::2], expected[::2], rtol=0.01)
        # The rebound does not depend on the stiffness, whose only effect is a short delay.
        assert gradient[1] == pytest.approx(expected[1], rel=0.25)


def test_ball_sinks_by_its_weight_over_its_pairs_stiffness():
    scene = dp.build(
        dp.Plane("floor"),
        dp.Body("ball", dp.Sphere(0.1), mass=2.0, position=(0, 0, 0.1)),
        dp.Pair("ball", "floor", name="pad", stiffness=5e3, damping=100.0),
        **PENALTY,
    )
    height, slope = jax.jvp(
        lambda k: final(scene, {"pad.stiffness": k}, 240)["ball.position[2]"], [5e3], [1.0]
    )
    assert 0.1 - height == pytest.approx(2 * G / 5e3, rel=1e-3)
    assert slope == pytest.approx(2 * G / 5e3**2, rel=1e-2)


def test_cube_slides_to_a_stop_by_coulombs_law():
    scene = cube(settings=PENALTY | {"contact_damping": 30.0}, velocity=(1.2, 1.6, 0))

    def distance(friction):
        return final(scene, {"cube.friction": friction}, 240)["cube.position"] @ np.array(
            [0.6, 0.8, 0]
        )

    assert_allclose(jax.jvp(distance, [0.5], [1.0]), (0.4077, -0.8155), rtol=0.01)


def test_cube_does_not_creep_on_a_slope():
    state, params = cube(settings=PENALTY)
    tilted = params.replace({"gravity": (G * np.sin(0.35), 0, -G * np.cos(0.35))})
    positions = dp.rollout(state, tilted, 2400)["cube.position"]
    assert abs(positions[-1] - positions[240]).max() < 1e-5


def test_two_balls_keep_their_momentum():
    scene = dp.build(
        dp.Body("a", dp.Sphere(0.1), mass=1.0, position=(-0.5, 0.1, 0), velocity=(2, 0, 0)),
        dp.Body("b", dp.Sphere(0.1), mass=3.0),
        gravity=WEIGHTLESS,
        **PENALTY,
    )
    path = dp.rollout(*scene, 120)
    assert_allclose(path.final["a.velocity"] + 3 * path.final["b.velocity"], (2, 0, 0), atol=1e-5)
    assert path.final["b.velocity[0]"] > 0.3
    assert dp.read(path.final, scene[1], "energy") < 2
