"""Worlds that diverge: when they are flagged, and what their derivatives are."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.reference import damped_oscillation, jacobian
from support.scenes import WEIGHTLESS, oscillator

import diffphys as dp

STEPS = 24
STIFFNESSES = np.array([1e9, 40.0, 2.2e6, np.inf, 90.0])
"""Verlet's limit for half a kilogram is 1.84e6 N/m."""
DIVERGES = STIFFNESSES > 100


def fragile(state, params):
    """A spring with no damper, whose force is NaN for a negative stiffness."""
    stretch = state["bob.position[0]"] - 1
    return {"bob.force[0]": -(jnp.sqrt(params["law.stiffness"]) ** 2) * stretch}


def exact_derivatives(stiffness, damping):
    """Those of the position after `STEPS`, in the stiffness and the mass."""

    def position(x):
        return damped_oscillation(STEPS / 240, 0.1, 0.0, x[1], x[0], damping)

    return np.array([jacobian(position, [own, 0.5]) for own in stiffness]).T


@pytest.mark.parametrize("backend", ["native", "xla"])
@pytest.mark.parametrize("derivative", [jax.jacrev, jax.jacfwd])
def test_diverged_worlds_have_zero_derivatives_and_leave_a_shared_one_right(backend, derivative):
    state, params = dp.build(
        dp.Body("bob", None, mass=0.5, position=(1.1, 0, 0)),
        dp.Spring("spring", "world", "bob", stiffness=40.0, damping=0.4, rest_length=1.0),
        gravity=WEIGHTLESS,
        backend=backend,
    )

    def total(stiffness, mass):
        vary = {"spring.stiffness": stiffness}
        end = dp.rollout_batch(state, params.replace({"bob.mass": mass}), STEPS, vary=vary).final
        return end["bob.position[0]"].sum(), end["diverged"]

    both = jax.jit(derivative(total, (0, 1), has_aux=True))
    (own, shared), flags = both(STIFFNESSES, 0.5)
    in_stiffness, in_mass = exact_derivatives(STIFFNESSES[~DIVERGES], 0.4)
    assert_array_equal(flags, DIVERGES)
    assert_array_equal(own[DIVERGES], 0)
    assert_allclose(own[~DIVERGES], in_stiffness, rtol=1e-3)
    assert shared == pytest.approx(in_mass.sum(), rel=1e-3)
    assert both(np.full(5, np.inf), 0.5)[0][1] == 0


def test_force_that_gives_nan_spares_the_gradient_of_a_loop_of_steps_under_vmap():
    state, params = dp.build(
        dp.Body("bob", None, mass=0.5, position=(1.1, 0, 0)),
        dp.Force("law", fragile, params={"stiffness": 40.0}),
        gravity=WEIGHTLESS,
    )

    def position(stiffness, mass):
        own = params.replace({"law.stiffness": stiffness, "bob.mass": mass})
        end, _ = jax.lax.scan(lambda now, _: (dp.step(now, own), None), state, length=STEPS)
        return end["bob.position[0]"]

    def total(stiffness, mass):
        return jax.vmap(position, (0, None))(stiffness, mass).sum()

    own, shared = jax.jit(jax.grad(total, (0, 1)))(np.array([40.0, -1.0, np.inf, 1e9]), 0.5)
    in_stiffness, in_mass = exact_derivatives([40.0], 0.0)
    assert_allclose(own, [*in_stiffness, 0, 0, 0], rtol=1e-3)
    assert shared == pytest.approx(in_mass[0], rel=1e-3)


def test_unstable_spring_is_flagged_in_the_step_that_passes_2000_metres_a_second():
    """Verlet multiplies this oscillation by 30 in each step, and reaches 1400 m/s in the first."""
    vary = {"spring.stiffness": [40.0, 2.2e6], "spring.rest_length": [0, 0]}
    state, params = oscillator()
    paths = dp.rollout_batch(state.replace({"bob.position[0]": 0.1}), params, 3, vary=vary)
    assert_array_equal(paths["diverged"], [[0, 0, 0, 0], [0, 0, 1, 1]])


def test_unstable_cloth_is_flagged_before_its_numbers_are_huge_and_has_no_gradient():
    sheet = dp.Cloth("sheet", size=(1, 1), resolution=(3, 3), solver="mass_spring", pins=[0, 2])
    state, params = dp.build(sheet)

    def height(stiffness):
        end = dp.rollout_batch(state, params, STEPS, vary={"sheet.stiffness": stiffness}).final
        return end["sheet.positions"][..., 2].sum(), end

    stiffness = params["sheet.stiffness"] * np.array([1, 300, 1e6])
    gradient, end = jax.jit(jax.grad(height, has_aux=True))(stiffness)
    assert_array_equal(end["diverged"], [0, 1, 1])
    assert np.abs(end["sheet.velocities"]).max() < 1e5
    assert gradient[0] > 0 and not gradient[1:].any()


def test_ball_that_a_too_stiff_floor_shoots_away_is_flagged():
    ball = dp.Body("ball", dp.Sphere(0.1), mass=1.0, position=(0, 0, 0.15), velocity=(0, 0, -3))
    state, params = dp.build(dp.Plane("floor"), ball, contact="penalty")
    vary = {"contact_stiffness": [params["contact_stiffness"], 1e11]}
    end = dp.rollout_batch(state, params, STEPS, vary=vary, record=[]).final
    assert_array_equal(end["diverged"], [0, 1])
    assert np.abs(end["ball.velocity"]).max() < 4


def test_speeds_that_have_a_cause_are_not_flagged():
    state, params = dp.build(
        dp.Body("ball", dp.Sphere(0.1), mass=1.0, restitution=1.0),
        dp.Body("bat", dp.Sphere(0.1), motion="kinematic", position=(-1, 0, 0), restitution=1.0),
        dp.Spring("spring", "world", "ball", stiffness=0.0, rest_length=0.0),
        gravity=WEIGHTLESS,
    )
    causes = {  # each with the speed that it gives in two steps
        "ball.velocity[0]": (3e4, 3e4),
        "ball.force[1]": (1e9, 1e9 / 120),
        "bat.velocity[0]": (5e3, 1e4),
        "gravity[2]": (-1e7, 1e7 / 120),
        "spring.stiffness": (100.0, 1e7 * np.sin(10 / 120)),
    }
    values, speeds = np.array(list(causes.values())).T
    vary = dict(zip(causes, np.diag(values), strict=True))
    vary["ball.position[2]"] = [0, 0, 0, 0, 1e6]
    end = dp.rollout_batch(state, params, 2, vary=vary, record=[]).final
    assert_array_equal(end["diverged"], 0)
    assert_allclose(np.linalg.norm(end["ball.velocity"], axis=1), speeds, rtol=1e-3)
