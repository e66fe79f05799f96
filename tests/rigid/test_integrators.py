"""The order of each integrator, and its gradient, against closed forms and SciPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from support.reference import rotation
from support.scenes import WEIGHTLESS, ball, final

import diffphys as dp

ORDERS = {
    "explicit_euler": 1,
    "symplectic_euler": 1,
    "heun": 2,
    "verlet": 2,
    "rk4": 4,
    "adams_bashforth": 2,
    "implicit_euler": 1,
}
MOMENTS, SPIN = np.array([1.0, 2.0, 2.5]), np.array([0.6, 0.5, -0.4])


def scene(integrator, dt=1 / 16, stiffness=1.0):
    """An oscillator of 1 kg, 0.1 m from its rest at x = 1, and a body that tumbles."""
    return dp.build(
        dp.Body("bob", None, mass=1.0, position=(1.1, 0, 0)),
        dp.Spring("spring", "world", "bob", stiffness=stiffness, rest_length=1.0),
        dp.Body("top", None, mass=1.0, inertia=MOMENTS, angular_velocity=SPIN),
        gravity=WEIGHTLESS,
        integrator=integrator,
        dt=dt,
        substeps=1,
    )


def tumbled(seconds):
    def rate(_, values):
        axes, spin = values[:9].reshape(3, 3), values[9:]
        return np.r_[np.cross(axes, spin).ravel(), np.cross(MOMENTS * spin, spin) / MOMENTS]

    start = np.r_[np.eye(3).ravel(), SPIN]
    return solve_ivp(rate, (0, seconds), start, "DOP853", rtol=1e-13, atol=1e-13).y[:9, -1]


@pytest.mark.parametrize(("integrator", "order"), ORDERS.items())
def test_order_on_an_oscillator_and_on_a_tumbling_body(integrator, order):
    """Half the speed for twice the steps is the same as half the step, and compiles nothing."""
    with jax.enable_x64():
        state, params = scene(integrator)
        errors = []
        for slower in (1, 2):
            start = state.replace({"top.angular_velocity": SPIN / slower})
            end = dp.rollout(start, params.replace({"spring.stiffness": slower**-2.0}), 32)
            x, v = (end[f"bob.{field}[0]"][16 * slower] for field in ("position", "velocity"))
            axes = rotation(end["top.orientation"][16 * slower]).as_matrix()
            swing = np.hypot(x - 1 - 0.1 * np.cos(1), v * slower + 0.1 * np.sin(1))
            errors.append((swing, np.linalg.norm(axes.ravel() - tumbled(1.0))))
    free = 4 if integrator in ("symplectic_euler", "verlet") else order  # their drift is RK4
    assert_allclose(np.log2(np.divide(*errors)), (order, free), atol=0.1)


def test_implicit_euler_and_its_gradient_follow_the_closed_form_at_a_huge_step():
    """Each step divides the amplitude by the root of 1 + k h^2."""
    state, params = scene("implicit_euler", dt=1.0, stiffness=200.0**2)

    def position(stiffness):
        path = dp.rollout(state, params.replace({"spring.stiffness": stiffness}), 20)
        return path["bob.position[0]"][1] - 1, path

    run = jax.jit(jax.value_and_grad(position, has_aux=True))
    (_, path), _ = run(200.0**2)
    assert not path.final["diverged"]
    assert abs(path["bob.position[0]"][1:] - 1).max() < 1e-5
    (value, _), slope = run(3.0)
    assert_allclose([value, slope], [0.1 / 4, -0.1 / 4**2], rtol=1e-4)


@pytest.mark.parametrize("integrator", ["rk4", "implicit_euler"])
def test_ball_on_penalty_contact_sinks_by_its_weight_and_slides_into_a_roll(integrator):
    settings = {"integrator": integrator, "contact": "penalty", "contact_stiffness": 1e4}
    scene = ball(
        position=(0, 0, 0.1), velocity=(1, 0, 0), settings=settings | {"contact_damping": 99}
    )
    end = final(scene, {}, 120)
    assert_allclose(0.1 - end["ball.position[2]"], 9.81 / 1e4, rtol=0.01)
    assert_allclose(end["ball.velocity[0]"], 5 / 7, rtol=0.01)


def test_adams_bashforth_keeps_its_history_from_step_to_step_and_in_batches():
    state, params = scene("adams_bashforth")
    stepped = dp.step(dp.step(dp.step(state, params), params), params)
    batch = dp.rollout_batch(state, params, 3, vary={"spring.stiffness": [1.0, 2.0]})
    assert_allclose(batch["bob.position"][0, -1], stepped["bob.position"], atol=1e-7)
