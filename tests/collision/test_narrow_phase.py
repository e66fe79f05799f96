"""Every pair of shapes: distances against brute force, and what a collision must conserve."""

import itertools
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq, lsq_linear
from scipy.spatial.transform import Rotation
from support.reference import rotation
from support.scenes import WEIGHTLESS

import diffphys as dp
from diffphys.collision.manifold import Collider
from diffphys.collision.narrow_phase import ROUTINES
from diffphys.math.vectors import Mat3, Vec3

SHAPES = {
    "sphere": dp.Sphere(0.1),
    "capsule": dp.Capsule(0.06, 0.2),
    "box": dp.Box((0.1, 0.2, 0.3)),
}
CORES = {"sphere": ((0, 0, 0), 0.1), "capsule": ((0, 0, 0.1), 0.06), "box": ((0.05, 0.1, 0.15), 0)}
PAIRS = list(itertools.combinations_with_replacement(SHAPES, 2))
FIELDS = ["position", "momentum", "angular_momentum", "kinetic_energy"]
RECORDED = [f"{body}.{field}" for body in "ab" for field in FIELDS]


def separation(a, b, axes_a, axes_b, offset):
    """From the nearest point of b's core to that of a's, with a at `offset` from b."""
    spans = np.hstack([axes_a * CORES[a][0], -axes_b * CORES[b][0]])
    return offset + spans @ lsq_linear(spans, -offset, (-1, 1), "bvls", tol=1e-14).x


def collider(kind, center, axes):
    half, radius = CORES[kind]
    return Collider(
        Vec3(jnp.array(center.T[None])),
        Mat3(jnp.array(axes.T[None])),
        Vec3(jnp.array(half, float)[None, :, None]),
        jnp.full((1, 1), float(radius)),
    )


@pytest.mark.parametrize(("a", "b"), PAIRS)
def test_gap_and_normal_near_contact_match_a_convex_solver(a, b):
    count, gap = 200, 2e-4
    axes_a, axes_b = (Rotation.random(count, rng=seed).as_matrix() for seed in (1, 2))
    offsets, normals = [], []
    for way, *axes in zip(
        Rotation.random(count, rng=3).apply([1, 0, 0]), axes_a, axes_b, strict=True
    ):
        apart = partial(separation, a, b, *axes)
        reach = CORES[a][1] + CORES[b][1] + gap
        distance = brentq(lambda d, f=apart, w=way, r=reach: np.linalg.norm(f(d * w)) - r, 0, 1)
        offsets.append(distance * way)
        normals.append(apart(distance * way) / reach)
    offsets = np.array(offsets)

    found = jax.jit(ROUTINES[a, b].collide)(
        collider(a, offsets, axes_a), collider(b, 0 * offsets, axes_b)
    )
    gaps = np.reshape(found.gap, (-1, count))
    every_normal = np.broadcast_to(found.normal.array, (len(gaps), 1, 3, count))
    nearest = every_normal[gaps.argmin(0), 0, :, np.arange(count)]
    exact = (abs(gaps.min(0) - gap) < 1e-5) & ((nearest * normals).sum(1) > 0.9999)
    assert gaps.min() > 0
    # A separating axis falls short in the few poses where a box's corner faces an edge.
    assert exact.mean() >= (0.95 if a == "box" else 1)


@cache
def collisions():
    """Every pair in one scene, each in a group of its own, and what differs between worlds."""
    count, random = 400, np.random.default_rng(0)
    vary = {
        "a.friction": random.choice([0, 0.2, 0.5, 1.5], count),
        "a.restitution": random.choice([0, 0.5, 0.9, 1], count),
        "b.mass": 10 ** random.uniform(-1, 1, count),
        "a.velocity": random.normal((2, 0, 0), 0.2, (count, 3)),
    }
    for seed, body in enumerate("ab"):
        vary[f"{body}.orientation"] = Rotation.random(count, rng=seed).as_quat(scalar_first=True)
        vary[f"{body}.orientation"][:40] = (1, 0, 0, 0)  # face to face, and side by side
        vary[f"{body}.angular_velocity"] = random.normal(0, 4, (count, 3))
        vary[f"{body}.angular_velocity"][:40] = 0

    def bodies(row, a, b):
        like = {"mass": 1.0, "group": 1 << row, "mask": 1 << row}
        thrown = {"friction": 0.5, "restitution": 0.5, "position": (-0.4, 0, 0)}
        return [
            dp.Body(f"{a} {b} a", SHAPES[a], **like, **thrown),
            dp.Body(f"{a} {b} b", SHAPES[b], **like),
        ]

    scene = dp.build([bodies(row, *pair) for row, pair in enumerate(PAIRS)], gravity=WEIGHTLESS)
    each = {f"{a} {b} {name}": values for a, b in PAIRS for name, values in vary.items()}
    record = [f"{a} {b} {name}" for a, b in PAIRS for name in RECORDED]
    return jax.device_get(dp.rollout_batch(*scene, 96, vary=each, record=record)), vary


@pytest.mark.parametrize(("a", "b"), PAIRS)
@pytest.mark.optimised
@pytest.mark.slow
def test_collision_keeps_momentum_and_gains_no_energy(a, b):
    paths, vary = collisions()
    path = {name: paths[f"{a} {b} {name}"] for name in RECORDED}
    energy = path["a.kinetic_energy"] + path["b.kinetic_energy"]
    linear = path["a.momentum"] + path["b.momentum"]
    angular = sum(
        path[f"{body}.angular_momentum"]
        + np.cross(path[f"{body}.position"], path[f"{body}.momentum"])
        for body in "ab"
    )
    assert (np.linalg.norm(path["b.momentum"][:, -1], axis=1) > 0.01).mean() > 0.9
    assert abs(linear - linear[:, :1]).max() < 1e-5
    assert abs(angular - angular[:, :1]).max() < 1e-4
    assert (energy / energy[:, :1]).max() < 1 + 1e-4
    elastic = (vary["a.friction"] == 0) & (vary["a.restitution"] == 1)
    assert_allclose(np.median(energy[elastic, -1] / energy[elastic, 0]), 1, 1e-4)


@pytest.mark.optimised
@pytest.mark.slow
def test_fast_tumbling_box_never_sinks_into_a_static_one():
    count, size = 200, np.array([0.1, 0.2, 0.3])
    state, params = dp.build(
        dp.Body("ground", dp.Box((20, 20, 1)), motion="static", position=(0, 0, -0.5)),
        dp.Body("box", dp.Box(size), position=(0, 0, 0.6), restitution=0.3),
    )
    vary = {"box.angular_velocity": np.random.default_rng(0).normal(0, 8, (count, 3))}
    path = dp.rollout_batch(state, params, 960, vary=vary, every=2)
    axes = rotation(path["box.orientation"].reshape(-1, 4)).as_matrix()
    lowest = path["box.position[2]"] - (abs(axes[:, 2]) @ size / 2).reshape(count, -1)
    assert lowest.min() > -3e-3
    assert abs(lowest[:, -1]).max() < 1e-4
    assert abs(path.final["box.velocity"]).max() < 1e-3


def test_a_long_box_that_lies_nearly_flat_has_a_point_at_each_corner():
    state, params = dp.build(
        dp.Body("ground", dp.Box((20, 20, 1)), motion="static", position=(0, 0, -0.5)),
        dp.Body("box", dp.Box((0.1, 0.3, 0.2)), position=(0, 0, 0.1)),
    )
    random = np.random.default_rng(0)
    turns = dp.rotations.from_euler(random.normal(0, (2, 2e-3, 2e-3), (200, 3)), "ZYX")
    gaps = dp.read(*dp.batch(state, params, {"box.orientation": turns}), "contact_gaps")
    corners = np.array([(x, y, -0.1) for x in (-0.05, 0.05) for y in (-0.15, 0.15)])
    heights = 0.1 + rotation(turns).as_matrix()[:, 2] @ corners.T
    assert_allclose(np.sort(gaps), np.sort(heights), atol=2e-6)


def test_capsules_whose_axes_cross_part_across_both():
    count, random = 100, np.random.default_rng(0)
    frame = Rotation.random(count, rng=1)
    turn = Rotation.from_rotvec(random.uniform(0.3, 2.8, (count, 1)) * [0.6, 0.8, 0])
    axes_a, axes_b = frame.as_matrix(), (frame * turn).as_matrix()
    crossing, along = random.normal(size=(count, 3)), random.uniform(-0.08, 0.08, (2, count, 1))
    contact = ROUTINES["capsule", "capsule"].collide(
        collider("capsule", crossing + along[0] * axes_a[..., 2], axes_a),
        collider("capsule", crossing + along[1] * axes_b[..., 2], axes_b),
    )
    assert_allclose(contact.gap[0], -2 * 0.06, atol=1e-5)
    normal = np.reshape(contact.normal.array[0], (3, count)).T
    assert_allclose(np.abs((normal * frame.apply([0.6, 0.8, 0])).sum(1)), 1, atol=1e-5)
