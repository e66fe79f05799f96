"""Sheets whose triangles are larger than the shapes that they meet."""

from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from support.cloth import crossings, grid_faces, grid_points
from support.convex import CUBE
from support.reference import G, quaternion
from support.scenes import WEIGHTLESS, final, with_values

import diffphys as dp

pytestmark = [pytest.mark.optimised, pytest.mark.slow]
THICKNESS, AWAY = 0.04, (0, 0, -50)
ON_CORNER = Rotation.align_vectors([0, 0, 1], [1, 1, 1])[0].as_quat(scalar_first=True)
ON_EDGE = quaternion((np.pi / 4, 0, 0))
OBSTACLES = {
    "cube": dp.Box((0.1, 0.1, 0.1)),
    "beam": dp.Box((3, 0.05, 0.05)),
    "rod": dp.Capsule(0.01, 3.0),
    "spike": dp.ConvexHull([*(0.03 * CUBE), (0, 0, 0.3)]),
    "post": dp.Cylinder(0.02, 0.5),
}
FACES, BORDER = grid_faces(5, 5), [n for n in range(25) if n % 5 in (0, 4) or n // 5 in (0, 4)]


@cache
def yard(pinned):
    """A sheet of 1 m with vertices 25 cm apart, and shapes that are out of its way."""
    grid = {"size": (1, 1), "resolution": (5, 5), "pins": BORDER if pinned else ()}
    return dp.build(
        dp.Cloth("sheet", **grid, thickness=THICKNESS, air_damping=5.0, friction=0.8),
        [dp.Body(n, s, position=AWAY, motion="kinematic") for n, s in OBSTACLES.items()],
        dp.Body("ball", dp.Sphere(0.02), mass=0.1, position=(9, 0, 0)),
    )


def height_at(positions, x, y):
    """That of the highest triangle over a point."""
    a, b, c = np.asarray(positions, float)[FACES].swapaxes(0, 1)
    edges = np.stack([b - a, c - a], -1)
    weights = np.einsum("fij,fj->fi", np.linalg.pinv(edges[:, :2]), (x, y) - a[:, :2])
    inside = (weights >= 0).all(1) & (weights.sum(1) <= 1)
    return (a[:, 2] + (edges[:, 2] * weights).sum(1))[inside].max()


@pytest.mark.parametrize(
    ("name", "orientation", "top"),
    [
        ("cube", ON_CORNER, 0.05 * 3**0.5),
        ("beam", ON_EDGE, 0.025 * 2**0.5),
        ("rod", quaternion((0, np.pi / 2, 0)), 0.01),
        ("spike", (1, 0, 0, 0), 0.3),
        ("post", (1, 0, 0, 0), 0.25),
    ],
)
def test_a_shape_between_the_vertices_lifts_the_sheet(name, orientation, top):
    """Its top rises at 0.2 m/s, and ends 10 cm above the pins."""
    x, y = 0.16, 0.08
    values = {"position": (x, y, -0.1 - top), "orientation": orientation, "velocity": (0, 0, 0.2)}
    end = final(yard(True), {f"{name}.{field}": own for field, own in values.items()}, 240)
    assert 0.1 + 0.2 * THICKNESS < height_at(end["sheet.positions"], x, y) < 0.1 + THICKNESS


def test_a_small_ball_is_caught_wherever_it_lands_and_is_carried():
    state, params = yard(True)
    starts = np.c_[np.random.default_rng(0).uniform(-0.4, 0.4, (16, 2)), np.full(16, 0.3)]
    path = dp.rollout_batch(state, params, 480, vary={"ball.position": starts}, record=["energy"])
    for ball, sheet in zip(path.final["ball.position"], path.final["sheet.positions"], strict=True):
        assert ball[2] > height_at(sheet, *ball[:2]) + 0.02
    assert (path["energy"] <= path["energy"][:, :1] + 1e-3).all()


def test_a_corner_slides_under_a_sheet_without_snagging():
    """Without friction, the sheet is pushed sideways only by as much as it slopes."""
    values = {"cube.position": (-0.3, 0.07, -0.15), "cube.orientation": ON_CORNER}
    values |= {"cube.velocity": (0, 0, 0.2), "sheet.friction": 0.0}
    lifted = final(yard(True), values, 120).replace({"cube.velocity": (0.3, 0, 0)})
    params = yard(True)[1].replace({"sheet.friction": 0.0})
    path = dp.rollout(lifted, params, 480, record=["cube.cloth_force", "sheet.positions"])
    along, _, down = np.asarray(path["cube.cloth_force"]).mean(0)
    assert down < 0 and abs(along) < 0.1 * -down
    assert abs(path["sheet.positions"][:, :, :2] - grid_points(5, 5, (1, 1))[:, :2]).max() < 0.01


def test_a_sheet_hangs_over_a_rod_that_bears_its_weight():
    values = {"rod.position": (0, 0.04, -0.05), "rod.orientation": quaternion((0, np.pi / 2, 0))}
    state, params = with_values(*yard(False), values)
    path = dp.rollout(state, params, 720, record=["rod.cloth_force"])
    assert_allclose(path["rod.cloth_force"][-60:, 2].mean(), -0.2 * G, rtol=0.02)


def test_a_ball_that_strikes_a_face_passes_on_its_momentum_with_a_true_gradient():
    with jax.enable_x64():
        grid = {"size": (1, 1), "resolution": (3, 3), "drag_coefficient": 0.0}
        state, params = dp.build(
            dp.Cloth("sheet", **grid, thickness=THICKNESS),
            dp.Body("ball", dp.Sphere(0.02), mass=0.1, position=(0.3, 0.1, 0.05)),
            gravity=WEIGHTLESS,
        )

        @jax.jit
        def momenta(start):
            thrown = state.replace({"ball.position[0]": start[0], "ball.velocity[2]": start[1]})
            end = dp.rollout(thrown, params, 24, record=[]).final
            return [dp.read(end, params, f"{name}.momentum")[2] for name in ("ball", "sheet")]

        start = np.array([0.3, -1.0])
        ball, sheet = momenta(start)
        assert ball + sheet == pytest.approx(-0.1, rel=0.005) and sheet < -0.02
        slopes = [(momenta(start + d)[0] - momenta(start - d)[0]) / 2e-7 for d in 1e-7 * np.eye(2)]
        assert_allclose(jax.grad(lambda own: momenta(own)[0])(start), slopes, rtol=0.01)


def test_a_crumpled_sheet_does_not_cross_itself():
    """It tumbles on to a ball and a floor, edge first, and folds between neighbouring vertices."""
    state, params = dp.build(
        dp.Plane("floor"),
        dp.Body("ball", dp.Sphere(0.15), position=(0, 0, 0.15), motion="static"),
        dp.Cloth("sheet", size=(1, 1), resolution=(10, 10), self_collision=True),
    )
    random = np.random.default_rng(0)
    turns = Rotation.from_rotvec(random.normal((0, 1.4, 0), (0.3, 0.2, 0.5), (24, 3)))
    arms = np.array([turn.apply(grid_points(10, 10, (1, 1))) for turn in turns])
    velocities = np.cross(random.normal(0, 2, (24, 1, 3)), arms) - (0, 0, 1)
    vary = {"sheet.positions": arms + np.array([0, 0, 1.2]), "sheet.velocities": velocities}
    frames = np.asarray(dp.rollout_batch(state, params, 360, vary=vary, every=8)["sheet.positions"])
    assert not any(crossings(frame, grid_faces(10, 10)) for frame in frames.reshape(-1, 100, 3))
