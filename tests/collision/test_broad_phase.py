"""Finding pairs: against brute force, in batches, past the budget, and with gradients."""

from functools import cache

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from support.convex import CONVEX, STONE
from support.scenes import final, with_values

import diffphys as dp

pytestmark = pytest.mark.slow


def test_every_pair_that_touches_is_found_in_each_world_unless_filtered():
    count, random = 200, np.random.default_rng(0)
    radii = random.uniform(0.02, 0.08, count)
    radii[:2], groups, masks = 0.3, 1 << random.integers(0, 3, count), random.integers(1, 8, count)
    motions = random.choice(["dynamic", "static"], count, p=(0.8, 0.2))
    apart = [(i, i + 1) for i in range(0, count, 2)]
    state, params = dp.build(
        [
            dp.Body(
                f"b{i}", dp.Sphere(radii[i]), group=groups[i], mask=masks[i], motion=str(motions[i])
            )
            for i in range(count)
        ],
        [dp.Pair(f"b{a}", f"b{b}", enabled=False) for a, b in apart],
    )
    places = random.uniform(0, 0.7, (2, count, 3))
    states = jax.vmap(lambda own: state._with({"position": own}))(places)
    found, gaps = (np.asarray(dp.read(states, params, f"contact_{f}")) for f in ("parts", "gaps"))
    for own, parts, gap in zip(places, found, gaps, strict=True):
        sees, dynamic = (groups & masks[:, None]) > 0, motions == "dynamic"
        touch = (
            (cdist(own, own) < radii + radii[:, None])
            & sees
            & sees.T
            & (dynamic | dynamic[:, None])
        )
        expected = set(map(tuple, np.argwhere(np.triu(touch, 1)).tolist())) - set(apart)
        assert len(expected) > 100
        assert sorted(map(tuple, np.sort(parts[gap < 0]).astype(int).tolist())) == sorted(expected)


@cache
def heap():
    random, shapes = np.random.default_rng(0), [convex.shape for convex in CONVEX.values()]
    walls = [
        dp.Plane(f"wall{i}", normal=n, offset=-0.4)
        for i, n in enumerate([(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0)])
    ]
    turns = Rotation.random(20, rng=random).as_quat(scalar_first=True)
    places = np.array(np.unravel_index(np.arange(20), (2, 2, 5))).T * 0.38 + (-0.19, -0.19, 0.2)
    bodies = [
        dp.Body(f"b{i}", shapes[(i + i // 5) % 5], position=places[i], orientation=turns[i])
        for i in range(20)
    ]
    return dp.build(dp.Plane("floor"), walls, bodies, contact_budget=128, sweeps=4)


@pytest.mark.optimised
def test_mixed_heap_settles_and_its_walls_bear_its_weight():
    end, params = heap()
    for _ in range(15):
        end = final((end, params), {}, 60)
    positions, speeds = (np.asarray(end._tables[field]) for field in ("position", "velocity"))
    assert abs(positions[:, :2]).max() < 0.4 and positions[:, 2].min() > 0
    # Nothing stops a round body that rolls on the floor. Its point on the floor is at rest.
    on_floor = speeds + np.cross(end._tables["angular_velocity"], positions * (0, 0, -1))
    assert np.linalg.norm([speeds, on_floor], axis=2).min(0).max() < 0.01

    jax.config.update("jax_disable_most_optimizations", True)
    assert dp.read(end, params, "contact_gaps").min() > -1e-3
    volumes = [np.pi * 4 / 3 * 0.1**3, np.pi * 0.06**2 * 0.28, 0.006, np.pi * 0.08**2 * 0.2]
    weight = 4 * 9810 * (sum(volumes) + ConvexHull(STONE).volume)
    borne = dp.read(end, params, "contact_forces")[
        np.repeat(end._tables["contact_items"][:, 1] >= 20, 4)
    ]
    assert_allclose(borne.sum(0) / weight, (0, 0, 1), atol=0.01)


def test_overflow_is_flagged_and_says_what_to_raise():
    crowded = {f"b{i}.position": (0, 0, 1) for i in range(20)}
    with pytest.warns(dp.DiffphysWarning, match="contact_budget = 128 .* Raise it, to 256"):
        assert final(heap(), crowded, 1)["overflow"] == 1


def test_vmap_of_step_and_rollout_batch_agree_on_worlds_with_different_pairs():
    state, params = dp.build(
        dp.Plane("floor"),
        dp.Body("ramp", dp.Heightfield([[0, 0], [0.2, 0.2]], (1, 1)), motion="static"),
        dp.Body("box", dp.Box((0.2, 0.2, 0.2)), velocity=(1, 0, -1)),
        dp.Pair("box", "ramp", friction=0.1),
        contact="penalty",
    )
    worlds = dp.batch(state, params, {"box.position": [(2, 0, 0.1), (0, 0, 0.22), (0, 0, 5)]})
    stepped, step = worlds[0], jax.jit(jax.vmap(dp.step))
    for _ in range(10):
        stepped = step(stepped, worlds[1])
    velocity = dp.rollout_batch(*worlds, 10, record=[]).final["box.velocity"]
    assert (velocity[:2, 2] > 0).all() and velocity[2, 2] < -1
    assert_allclose(stepped["box.velocity"], velocity, atol=1e-4)


def test_bounce_on_a_heightfield_has_the_closed_form_s_gradient_in_every_world():
    """The ground is level at the height z, so the ball leaves it at e times its speed."""
    state, params = dp.build(
        dp.Body("ground", dp.Heightfield(np.zeros((3, 3)), (2, 2)), motion="static"),
        dp.Body("ball", dp.Sphere(0.1), position=(0.5, 0.2, 0.3), restitution=0.5),
    )
    lifts = jnp.array([0.0, 0.05, -0.1])

    def heights(values):
        vary = {"ground.heights": values["lifts"][:, None, None] * jnp.ones((3, 3))}
        scene = with_values(state, params, {"ball.restitution": values["e"]})
        ends = dp.rollout_batch(*scene, 72, vary=vary, record=[]).final["ball.position[2]"]
        return ends.sum(), ends

    def expected(values):
        fall = jnp.sqrt(2 * (0.2 - values["lifts"]) / 9.81)
        ends = values["lifts"] + 0.1 + 9.81 * (0.3 - fall) * (values["e"] * fall - (0.3 - fall) / 2)
        return ends.sum(), ends

    ours, theirs = (
        jax.grad(f, has_aux=True)({"lifts": lifts, "e": 0.5}) for f in (heights, expected)
    )
    chex.assert_trees_all_close(ours, theirs, rtol=0.01)
