import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from support.reference import G, box_inertia, jacobian, quaternion, relative_error, rotation, tumble
from support.scenes import WEIGHTLESS, final

import diffphys as dp
from diffphys.rigid.bodies import drift, drift_rotation
from diffphys.rigid.model import derive
from diffphys.rigid.state import unpack_motion
from diffphys.scene.batch_layout import worlds_last

SIZE = np.array([0.1, 0.2, 0.4])
TENSOR = np.array([[0.03, 0.004, -0.002], [0.004, 0.02, 0.003], [-0.002, 0.003, 0.015]])

MOMENTS = [(1, 1, 2), (1, 1, 0.3), (1, 1, 1e-4), (1, 2, 3), (20, 17, 5), (1, 1.01, 0.01), (1, 1, 1)]
"""A disc, a prolate top, a thin rod, a plate, a brick, a thin strip and a ball."""
TILTS = np.radians([2, 30, 80])
TOP_MOMENTS = np.repeat(MOMENTS, len(TILTS), axis=0)
TOP_AXES = np.tile(np.c_[np.outer(np.sin(TILTS), (0.8, 0.6)), np.cos(TILTS)], (len(MOMENTS), 1))


def brick(gravity=WEIGHTLESS, **fields):
    return dp.build(dp.Body("brick", dp.Box(SIZE), mass=2.0, **fields), gravity=gravity)


def test_falls_4905_mm_in_a_second_from_100_m():
    end = final(brick((0, 0, -G), position=(0, 0, 100)), {}, 240)
    assert 100 - end["brick.position[2]"] == pytest.approx(G / 2, abs=1e-4)


def test_creeps_at_2_mm_a_second_a_kilometre_out():
    end = final(brick(position=(1000, 0, 0), velocity=(0.002, 0, 0)), {}, 240)
    assert end["brick.position[0]"] - 1000 == pytest.approx(0.002, abs=1e-4)


def test_box_flips_about_its_middle_axis_and_keeps_energy_and_momentum():
    names = ["brick.orientation", "brick.angular_velocity"]
    path = dp.rollout(*brick(angular_velocity=(0.3, 5, 0.1)), 2400, record=names)
    turns = rotation(path["brick.orientation"])
    spin = turns.inv().apply(np.array(path["brick.angular_velocity"]))
    momentum = spin @ box_inertia(SIZE, 2.0)
    assert np.count_nonzero(np.diff(np.sign(spin[:, 1]))) == 4
    assert_allclose((spin * momentum).sum(1), spin[0] @ momentum[0], rtol=1e-3)
    error = np.linalg.norm(turns.apply(momentum) - momentum[0], axis=1)
    assert error.max() < 1e-3 * np.linalg.norm(momentum[0])


def tops(spin):
    """A batch of all tops, each with a small, a medium and a large nutation."""
    values = {"brick.inertia": TOP_MOMENTS, "brick.angular_velocity": spin * TOP_AXES}
    return dp.batch(*brick(inertia=(1, 1, 1)), values)


def tops_after_a_second(spin):
    end = dp.rollout(*tops(spin), 240, record=[]).final
    return end["brick.orientation"], end["brick.angular_velocity"]


def exact_orientations(spin, duration):
    def rates(_, y):
        w, v, own = np.split(y.reshape(-1, 7), [1, 4], axis=1)
        change = np.cross(TOP_MOMENTS * own, own) / TOP_MOMENTS
        return np.c_[-(v * own).sum(1) / 2, (w * own + np.cross(v, own)) / 2, change].ravel()

    start = np.c_[np.tile([1, 0, 0, 0], (len(TOP_AXES), 1)), spin * TOP_AXES].ravel()
    path = solve_ivp(rates, (0, duration), start, "DOP853", rtol=1e-9, atol=1e-9)
    return rotation(path.y[:, -1].reshape(-1, 7)[:, :4])


@pytest.mark.parametrize("spin", [200.0, 500.0])
def test_fast_tops_keep_their_axes_to_a_fifth_of_a_degree_for_a_second(spin):
    found = rotation(tops_after_a_second(spin)[0]).apply((0, 0, 1))
    error = np.linalg.norm(found - exact_orientations(spin, 1.0).apply((0, 0, 1)), axis=1)
    assert np.degrees(error.max()) < 0.2


@pytest.mark.parametrize("spin", [5.0, 200.0, 1e3, 5e4, 1e9])
def test_tops_keep_energy_and_momentum_at_any_spin(spin):
    orientation, angular_velocity = tops_after_a_second(spin)
    turns, start = rotation(orientation), spin * TOP_AXES
    own = turns.inv().apply(np.array(angular_velocity, float))
    assert_allclose((TOP_MOMENTS * own**2).sum(1), (TOP_MOMENTS * start**2).sum(1), rtol=3e-4)
    error = np.linalg.norm(turns.apply(TOP_MOMENTS * own) - TOP_MOMENTS * start, axis=1)
    assert (error < 2e-3 * np.linalg.norm(TOP_MOMENTS * start, axis=1)).all()


def test_gradient_of_a_top_is_right_when_subdivided_and_finite_at_any_spin():
    def axes(spin):
        state, params = tops(spin)
        return dp.rollout(state, params, 24, record=[]).final["brick.orientation"]

    gradient = jax.jit(jax.grad(lambda spin: (axes(spin)[:, 0] ** 2).sum()))
    exact = jacobian(
        lambda x: (exact_orientations(x[0], 0.1).as_quat()[:, 3] ** 2).sum(), [500], 0.01
    )
    assert gradient(500.0) == pytest.approx(exact[0], rel=2e-3)
    assert np.isfinite([gradient(spin) for spin in (0.0, 1e3, 5e4, 1e9)]).all()


def test_drift_rotation_predicts_the_drift_for_each_duration_and_stays_a_rotation():
    @jax.jit
    def both(state, params):
        bodies = derive(worlds_last(params), len(TOP_AXES)).bodies
        motion = unpack_motion(worlds_last(state), bodies)
        duration = np.linspace(1e-4, 1e-3, len(TOP_AXES), dtype=np.float32)[None]
        each = drift(bodies, motion, duration).orientation, drift_rotation(bodies, motion, duration)
        return [own.array[0].T for own in each]

    assert_allclose(*both(*tops(200.0)), atol=1e-6)
    assert_allclose(*both(*tops(1000.0)), atol=2e-3)
    assert_allclose(np.linalg.norm(both(*tops(1e9))[1], axis=1), 1, rtol=1e-6)


def test_full_tensor_and_offset_centre_follow_an_ode_solver_with_their_gradients():
    start, velocity, spin = quaternion([0.3, -0.5, 0.2]), np.array([1, 0, 2.0]), [3, -4, 5.0]
    scene = brick(
        (0, 0, -G),
        inertia=TENSOR,
        center_of_mass=(0, 0, 0),
        orientation=start,
        velocity=velocity,
        angular_velocity=spin,
    )
    off_diagonal = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]]) / 100

    def exact(x):
        offset = rotation(start).apply(x[:3])
        y = np.r_[offset, start, velocity + np.cross(spin, offset), spin]
        _, y = tumble(y, TENSOR + x[3] * off_diagonal, 1.0)
        return y[:3] - rotation(y[3:7]).apply(x[:3])

    def engine(x):
        values = {"brick.center_of_mass": x[:3], "brick.inertia": TENSOR + x[3] * off_diagonal}
        return final(scene, values, 240)["brick.position"]

    x = np.array([0.02, -0.03, 0.1, 0.0])
    assert_allclose(engine(x), exact(x), atol=2e-5)
    for found, expected in zip(jax.jacfwd(engine)(x).T, jacobian(exact, x).T, strict=True):
        assert relative_error(found, expected) < 2e-3


def test_drag_force_torque_and_their_gradients_match_closed_forms():
    state, params = dp.build(dp.Body("ball", dp.Sphere(0.1), density=500.0, drag=0.05))
    names = ["ball.radius", "ball.density", "ball.drag", "gravity[2]"]

    def exact(x):
        radius, density, drag, gravity, force, torque = x
        mass = density * 4 / 3 * np.pi * radius**3
        pull = -gravity - force / mass
        fall = mass / drag * np.log(np.cosh(2 * np.sqrt(pull * drag / mass)))
        return np.array([-fall, 2 * torque / (0.4 * mass * radius**2)])

    def engine(x):
        controls = {"ball.force[2]": x[4], "ball.torque[0]": x[5]}
        changed = params.replace(dict(zip(names, x, strict=False)))
        end = dp.rollout(state, changed, 480, controls=controls).final
        return jax.numpy.stack([end["ball.position[2]"], end["ball.angular_velocity[0]"]])

    x = np.array([0.1, 500, 0.05, -G, 3.0, 0.01])
    assert_allclose(engine(x), exact(x), rtol=1e-4)
    assert_allclose(jax.jacfwd(engine)(x), jacobian(exact, x), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "contains"),
    [
        (dp.Sphere(0.2), lambda p: np.linalg.norm(p, axis=1) < 0.2),
        (dp.Box(SIZE), lambda p: (abs(p) < SIZE / 2).all(1)),
        (
            dp.Capsule(0.1, 0.2),
            lambda p: np.linalg.norm(p - p.clip(-0.1, 0.1) * (0, 0, 1), axis=1) < 0.1,
        ),
    ],
)
def test_mass_and_inertia_match_a_sum_over_a_grid(shape, contains):
    grid = (np.indices((120,) * 3).reshape(3, -1).T + 0.5) / 300 - 0.2
    points, each = grid[contains(grid)], 1000 / 300**3
    inertia = each * ((points**2).sum() * np.eye(3) - points.T @ points)
    scene = dp.build(dp.Body("it", shape))
    assert dp.read(*scene, "it.mass") == pytest.approx(each * len(points), rel=5e-3)
    assert relative_error(dp.read(*scene, "it.inertia"), inertia) < 5e-3


def test_readouts_of_a_body():
    scene = brick((0, 0, -G), position=(0, 0, 2), velocity=(3, 0, 0), angular_velocity=(0, 0, 5))
    moment = box_inertia(SIZE, 2.0)[2, 2]
    assert_allclose(dp.read(*scene, "brick.momentum"), (6, 0, 0))
    assert dp.read(*scene, "brick.angular_momentum[2]") == pytest.approx(5 * moment)
    assert dp.read(*scene, "brick.kinetic_energy") == pytest.approx(9 + 12.5 * moment)
    assert dp.read(*scene, "energy") == pytest.approx(9 + 12.5 * moment + 4 * G)
