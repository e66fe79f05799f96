"""Meshes and heightfields beside a plane, in one scene whose bodies each see one kind of ground."""

from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from support.convex import CONVEX, CUBE, CUBE_FACES
from support.reference import quaternion
from support.scenes import with_values

import diffphys as dp
from diffphys.geometry.meshes import unit_grid
from diffphys.geometry.triangles import grid_triangles

pytestmark = [pytest.mark.optimised, pytest.mark.slow]
GROUNDS, SIDE, STEPS = {"plane": 1, "mesh": 2, "field": 4}, 17, 192
PLAN = 4 * unit_grid(SIDE, SIDE)
SHAPES = {name: convex.shape for name, convex in CONVEX.items()} | {
    "dumbbell": dp.Compound([(dp.Sphere(0.05), (0, y, 0)) for y in (-0.1, 0.1)])
}
RESTING = {
    "sphere": (0.1, None),
    "capsule": (0.06, quaternion([np.pi / 2, 0, 0])),
    "box": (0.05, quaternion([0, np.pi / 2, 0])),
    "cylinder": (0.08, quaternion([np.pi / 2, 0, 0])),
    "hull": (0.15, None),
    "dumbbell": (0.05, None),
}


@cache
def grounds():
    """The mesh's vertices are uneven, and its faces point down."""
    plan = PLAN + np.random.default_rng(0).uniform(-0.06, 0.06, PLAN.shape)
    mesh = dp.Mesh(np.c_[plan, 0 * plan[:, 0]], grid_triangles(SIDE, SIDE)[:, ::-1])
    field = dp.Heightfield(np.zeros((SIDE, SIDE)), (4, 4))
    like = {"friction": 0.3, "restitution": 0.0, "group": 8}
    return dp.build(
        dp.Plane("plane", group=1),
        dp.Body("mesh", mesh, motion="static", group=2),
        dp.Body("field", field, motion="static", group=4),
        [
            dp.Body(
                f"{name} on {ground}",
                SHAPES[name],
                position=(-1, -0.3, z),
                orientation=(1, 0, 0, 0) if turn is None else turn,
                mask=bit,
                **like,
            )
            for ground, bit in GROUNDS.items()
            for name, (z, turn) in RESTING.items()
        ],
    )


def run(for_each, others=None):
    """With the same values for the bodies on each kind of ground."""
    values = {key.replace(".", f" on {g}.", 1): v for g in GROUNDS for key, v in for_each.items()}
    return jax.device_get(dp.rollout(*with_values(*grounds(), values | (others or {})), STEPS))


def assert_same_paths(path, name, tolerance):
    for ground in ("mesh", "field"):
        own, expected = (path[f"{name} on {each}.position"] for each in (ground, "plane"))
        assert_allclose(own, expected, atol=tolerance, err_msg=f"{name} on {ground}")


def test_shapes_slide_and_roll_across_seams_as_on_a_plane():
    sliders = [name for name in SHAPES if name != "hull"]
    path = run(
        {f"{name}.velocity": (2.2, 0.7, 0) for name in sliders}
        | {"box.angular_velocity": (0, 0, 3)}
    )
    assert np.linalg.norm(path["box on plane.position"][-1] - (-1, -0.3, 0.05)) > 0.8
    for name in sliders:
        assert_same_paths(path, name, 2e-3)
        assert np.ptp(path[f"{name} on mesh.position[2]"]) < 1e-4
    assert_allclose(path["box on mesh.orientation"], path["box on plane.orientation"], atol=0.01)


def test_shapes_land_on_a_slope_of_triangles_as_on_a_plane():
    normal, vertices = np.array([-0.1, 0.05, 1]), np.array(grounds()[1]["mesh.vertices"])
    vertices[:, 2] = vertices[:, :2] @ -normal[:2]
    slope = {
        "plane.normal": normal,
        "mesh.vertices": vertices,
        "field.heights": (PLAN @ -normal[:2]).reshape(SIDE, SIDE),
    }
    path = run({f"{name}.position": (0.3, 0.1, 0.4) for name in SHAPES}, slope)
    for name in SHAPES:
        assert_same_paths(path, name, 5e-3)


def test_fast_ball_bounces_off_a_surface_of_no_thickness():
    shot = {
        "sphere.position": (-1, 0, 1.1),
        "sphere.velocity": (0, 0, -150),
        "sphere.restitution": 0.01,
    }
    path = run(shot, {"gravity": (0, 0, 0)})
    for ground in GROUNDS:
        height = path[f"sphere on {ground}.position[2]"][-1]
        assert_allclose(height, 0.1 + 1.5 * (STEPS / 240 - 1 / 150), 1e-3)


def test_heightfield_lifts_a_buried_ball_and_a_mesh_lets_one_roll_off_its_edge():
    rolling = {"sphere on mesh.position": (1.7, 0, 0.1), "sphere on mesh.velocity": (1, 0, 0)}
    end = run({}, rolling | {"sphere on field.position": (0.1, 0.05, -0.3)}).final
    assert_allclose(end["sphere on field.position"], (0.1, 0.05, 0.1), atol=1e-3)
    assert end["sphere on mesh.position[2]"] < -0.5


def test_ball_rests_in_a_valley_and_a_box_on_a_plateau_smaller_than_itself():
    heights = 0.5 * abs(PLAN[:, 0]).reshape(SIDE, SIDE)
    vertices = np.c_[PLAN * 0.1, np.where((abs(PLAN) < 0.3).all(1), 0.0, -1.0)]
    places = {"sphere on field.position": (0.01, 1.1, 0.13), "box on mesh.position": (0, 0, 0.05)}
    away = {f"{name} on mesh.position": (9, 9, 9) for name in SHAPES}
    end = run({}, away | places | {"field.heights": heights, "mesh.vertices": vertices}).final
    assert_allclose(end["sphere on field.position"], (0, 1.1, 0.1 * np.sqrt(1.25)), atol=1e-3)
    assert_allclose(end["box on mesh.position"], (0, 0, 0.05), atol=1e-3)


def test_flush_borders_are_smooth_but_steps_and_free_edges_are_not():
    """A heightfield ends at x = 0. There a second one begins for y > 0, and a slab for y < 0."""
    like = {"friction": 0.0, "restitution": 0.0}
    terrains = {
        "west": (dp.Heightfield(np.zeros((3, 4)), (8, 8)), (-4, 0, 0)),
        "north": (dp.Heightfield(np.zeros((4, 3)), (8, 4)), (4, 2, 0)),
        "south": (dp.Mesh((CUBE - (0, 0, 1)) * (4, 2, 0.5), CUBE_FACES), (4, -2, 0)),
    }
    sliders = {name: (SHAPES[name], *RESTING[name]) for name in ("sphere", "capsule", "cylinder")}
    sliders["box"] = dp.Box((0.4, 0.4, 0.2)), 0.1, None
    sliders["hull"] = dp.ConvexHull(CUBE * (0.1, 0.15, 0.05)), 0.05, quaternion([0, 0, 0.5])
    scene = dp.build(
        [dp.Body(name, shape, motion="static", **like) for name, (shape, _) in terrains.items()],
        [dp.Body(name, shape, group=2, mask=1, **like) for name, (shape, *_) in sliders.items()],
    )
    steps, duration = 48, 0.2

    def world(start, velocity, slope=0.0, step=0.0):
        tilt = Rotation.from_rotvec([0, slope, 0])
        places = {
            name: (np.add(at, (0, 0, step * (at[0] > 0))), None)
            for name, (_, at) in terrains.items()
        }
        places |= {name: ((*start, z), turn) for name, (_, z, turn) in sliders.items()}
        values = {f"{name}.velocity": tilt.apply([*velocity, 0]) for name in sliders}
        for name, (position, turn) in places.items():
            own = tilt if turn is None else tilt * Rotation.from_quat(turn, scalar_first=True)
            values[f"{name}.position"] = tilt.apply(position)
            values[f"{name}.orientation"] = own.as_quat(scalar_first=True)
        return values

    flush = [
        ((-0.25, 1), (0.5, 0)),
        ((-0.05, -1), (0.5, 0.2)),
        ((-0.4, -1), (4, -2)),
        ((-1, -0.5), (9, 4.5)),
        ((0.5, -1), (-5, 1)),
    ]
    worlds = [world(*case, slope) for slope in (0.0, 0.2) for case in flush]
    worlds += [world((-0.5, 1), (5, 0), step=0.02), world((8.01, 0), (0, 0))]
    values = jax.tree.map(lambda *each: np.array(each, np.float32), *worlds)

    def travel(values):
        path = dp.rollout(*with_values(*scene, values), steps, record=["box.angular_velocity"])
        distance = sum(path.final[f"{name}.position"][0] for name in sliders)
        return distance, (path.final, path["box.angular_velocity"])

    gradient, (end, spin) = jax.device_get(jax.vmap(jax.grad(travel, has_aux=True))(values))
    assert all(np.isfinite(each).all() for each in gradient.values())
    downhill = Rotation.from_rotvec([0, 0.2, 0]).apply([9.81 * np.sin(0.2), 0, 0])
    gain = np.repeat([0, duration], len(flush))[:, None] * downhill
    for name in sliders:
        key = f"{name}.velocity"
        assert_allclose(end[key][:-2], values[key][:-2] + gain, atol=5e-3, err_msg=name)
        assert_allclose(gradient[key][: len(flush), 0], duration, rtol=0.02, err_msg=name)
    # The step takes the ball's speed along the normal, whose vertical component is 1 - step / r.
    assert end["sphere.velocity"][-2, 0] == pytest.approx(5 * (1 - 0.02 / 0.1) ** 2, rel=0.01)
    # Over the free edge by d, the box turns at first by g d / (I / m + d^2) in rad/s^2.
    turning = 9.81 * 0.01 / ((0.4**2 + 0.2**2) / 12 + 0.01**2)
    assert spin[-1, 12, 1] == pytest.approx(turning * 12 / 240, rel=0.05)
