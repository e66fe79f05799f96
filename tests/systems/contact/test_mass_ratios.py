"""Heavy bodies on light ones, deep overlaps, and the solver's readouts. All share one scene."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys.rigid.solver.residual import record_residual

BODIES, WORLDS = ("lower", "upper", "ball"), 4
MOTION = ("position", "orientation", "velocity", "angular_velocity")
RECORD = [f"{body}.{field}" for body in BODIES for field in ("position", "velocity")]
RECORD += ["energy", "solver_residual", "unconverged"]


@cache
def scene():
    """Two cubes in a stack, and a ball that lies apart from them."""
    like = {"mass": 1.0, "friction": 0.5, "restitution": 0.0}
    return dp.build(
        dp.Plane("floor"),
        dp.Body("lower", dp.Box((0.5,) * 3), position=(0, 0, 0.25), **like),
        dp.Body("upper", dp.Box((0.5,) * 3), position=(0, 0, 0.75), **like),
        dp.Body("ball", dp.Sphere(0.15), position=(3, 0, 0.15), **like),
    )


def worlds(values):
    """A value is the same in all worlds, unless it has one for each."""
    state, params = scene()
    shapes = {name: (state if name in state else params)[name].shape for name in values}
    vary = {name: np.broadcast_to(values[name], (WORLDS, *shapes[name])) for name in values}
    return dp.batch(state, params, vary)


def run(state, params):
    path = jax.device_get(dp.rollout_batch(state, params, 480, record=RECORD))
    assert not path.final["diverged"].any()
    return path


def heap(masses, *motions):
    """Smaller boxes and the ball, each with its position, orientation and any velocities."""
    values = {"lower.size": (0.3, 0.3, 0.3), "upper.size": (0.3, 0.2, 0.25)}
    for body, mass, motion in zip(BODIES, masses, motions, strict=True):
        values |= {f"{body}.mass": mass, f"{body}.friction": 0.7}
        values |= {f"{body}.{field}": x for field, x in zip(MOTION, motion, strict=False)}
    return worlds(values)


def test_heavy_cube_stops_on_a_light_one():
    """It falls 1 m, and lands in step 109. At 10,000 to 1 it need only gain no energy."""
    path = run(*worlds({"upper.mass": [10, 100, 1000, 1e4], "upper.position": (0, 0, 1.75)}))
    assert (path["energy"].max(1) < 1.001 * path["energy"][:, 0]).all()
    assert_allclose(path["upper.position[2]"][:3, 109:], 0.75, atol=0.01)
    assert_allclose(path["upper.position"][:3, -1], [(0, 0, 0.75)] * 3, atol=1e-3)
    assert_allclose(path["upper.velocity"][:3, -1], 0, atol=1e-3)


def test_sink_under_a_load_does_not_depend_on_the_mass_of_the_body_between():
    path = run(*worlds({"upper.mass": 100.0, "lower.mass": [0.1, 0.3, 1, 3]}))
    sink = 0.75 - path["upper.position[2]"][:, -1]
    assert abs(sink).max() < 2e-5
    assert np.ptp(sink) < 2e-6


def test_light_box_squeezed_by_heavy_bodies_gains_no_energy():
    """A ball of 1,000 kg and a box of 664 kg land on it, at up to 10,000 times its mass."""
    start = heap(
        ([0.1, 0.3, 1, 10], 663.6, 1000.0),
        [(0, 0.006, 0.305), (-0.057, 0.045, 0.564, -0.823), (-0.23, -0.29, -5.69), (0, -0.3, -0.5)],
        [
            (-0.023, 0.009, 0.878),
            (0.073, 0.273, 0.242, -0.928),
            (0, -0.1, -3.48),
            (-2.3, 1.1, -0.9),
        ],
        [(-0.016, -0.018, 1.373), (1, 0, 0, 0), (-0.49, 0.12, -3.74), (4.5, 3.8, -1.5)],
    )
    path = run(*start)
    assert (path["energy"].max(1) < 1.01 * path["energy"][:, 0]).all()
    assert all((path[f"{body}.position[2]"][:, -1] > 0.09).all() for body in BODIES)


@pytest.mark.slow
def test_push_out_of_a_deep_overlap_leaves_no_speed():
    """Three bodies start at rest within each other and the floor, and can only topple."""
    start = heap(
        ([0.1, 1, 0.1, 0.1], [0.1, 0.1, 1, 0.1], [0.1, 0.1, 0.1, 1]),
        [(-0.0235, 0.0399, 0.0672), (-0.2535, -0.3907, -0.8727, -0.1465)],
        [(-0.0532, 0.0813, 0.147), (-0.6212, -0.6576, -0.3493, -0.2441)],
        [(-0.0983, 0.0911, 0.1672)],
    )
    path = run(*start)
    assert max(path[f"{body}.velocity[2]"][:, :61].max() for body in BODIES) < 0.5
    assert dp.read(*start, "contact_gaps").min() < -0.1
    assert dp.read(path.final, start[1], "contact_gaps").min() > -1e-3


def test_solves_of_an_ordinary_landing_converge():
    path = run(*worlds({"upper.mass": [0.3, 1, 3, 10], "upper.position": (0.05, 0.02, 1.0)}))
    assert (path["solver_residual"].max(1) > 0).all()
    assert path["solver_residual"].max() <= 1e-4
    assert not path["unconverged"].any()


@pytest.mark.parametrize("residual", [1e-3, np.nan])
def test_flag_of_an_unconverged_solve_stays_until_reset(residual):
    state, params = worlds({"upper.mass": 1.0})
    path = run(jax.vmap(record_residual)(state, jnp.array([0, residual, 1e-5, 0])), params)
    assert_allclose(path["unconverged"][:, -1], [0, 1, 0, 0])
    assert path["solver_residual"][:, 1:].max() <= 1e-4  # it is that of the last step alone
    assert not dp.read(dp.reset(path.final, params), params, "unconverged").any()
