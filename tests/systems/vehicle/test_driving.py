"""Suspension, tyres, steering and drivetrain, against closed forms."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.spatial.transform import Rotation
from support.cars import HEIGHT, MASS, RADIUS, SAG, TRACK, WHEELBASE, G, car, drive, on_flat, slope
from support.reference import ROOT
from support.scenes import final

import diffphys as dp

pytestmark = pytest.mark.optimised


def angles(read):
    """Yaw, pitch and roll."""
    return Rotation.from_quat(read("orientation"), scalar_first=True).as_euler("ZYX")


def test_springs_sag_by_the_weight_and_so_does_the_gradient():
    def sag(stiffness):
        values = {"car.suspension_stiffness": stiffness, "car.position[2]": HEIGHT + 0.1}
        return HEIGHT + SAG - final(on_flat(), values, 720)["car.position[2]"]

    assert_allclose(jax.jvp(sag, (30e3,), (1.0,)), (0.08175, -2.725e-6), rtol=1e-3)


def test_stops_end_the_travel_and_dampers_differ_by_direction():
    _, read = drive(on_flat(), 2, {"car.suspension_travel": 0.05})
    assert_allclose(read("wheel_travel"), 0.05 + (SAG - 0.05) / 101, rtol=0.01)
    state, params = on_flat()
    for speed, field in ((-0.2, "bump"), (0.2, "rebound")):
        load = dp.read(state.replace({"car.velocity[2]": speed}), params, "car.wheel_load")
        assert_allclose(load, MASS * G / 4 - speed * params[f"car.{field}_damping"], rtol=0.005)


@pytest.mark.parametrize("towards", [(1, 0), (0, 1)], ids=["along", "across"])
def test_braked_car_stands_still_on_a_slope(towards):
    path, _ = drive(on_flat(), 13, slope(10, towards), brake=1.0)
    assert np.ptp(path["car.position"][720:], axis=0).max() < 1e-5
    assert (
        abs(path["car.velocity"][720:]).max() < 1e-4 and abs(path["car.wheel_angle"]).max() < 1e-4
    )


def test_load_moves_back_in_acceleration_and_out_in_a_turn():
    """The shift of the centre of mass over the wheels is its height times the tilt."""
    path, read = drive(on_flat(), 3, throttle=0.7)
    gain, loads = np.diff(path["car.velocity"][-2:, 0])[0] * 240, read("wheel_load")
    expected = MASS * HEIGHT * (gain - G * angles(read)[1]) / WHEELBASE
    assert gain > 1
    assert_allclose(loads[2:].sum() - MASS * G / 2, expected, rtol=0.01)

    rolls = []
    for bar in (0.0, 15e3):
        values = {"car.velocity[0]": 12.0, "car.anti_roll_stiffness": bar}
        _, read = drive(on_flat(), 4, values, steering=0.1, gear=0.0)
        gain, roll = read("speed") * read("angular_velocity")[2], angles(read)[2]
        expected = MASS * HEIGHT * (gain + G * roll) / TRACK
        assert_allclose(read("wheel_load")[1::2].sum() - MASS * G / 2, expected, rtol=0.01)
        rolls.append(roll / expected)
    assert_allclose(rolls, [1 / (30e3 * TRACK), 1 / (60e3 * TRACK)], rtol=0.02)


@pytest.mark.parametrize("surface", [1.0, 0.4])
def test_locked_wheels_stop_it_by_their_sliding_friction(surface):
    path, _ = drive(on_flat(), 9, {"car.velocity[0]": 20.0, "ground.friction": surface}, brake=1.0)
    friction = surface * np.sin(1.6 * np.arctan(12 - 0.5 * (12 - np.arctan(12))))
    assert_allclose(path["car.position"][-1, 0], 20**2 / (2 * friction * G), rtol=0.02)
    assert abs(path["car.velocity"][-1]).max() < 1e-3


def test_handbrake_locks_the_rear_and_reverse_goes_back():
    _, read = drive(on_flat(), 1, {"car.velocity[0]": 10.0}, handbrake=1.0)
    assert_allclose(read("slip_ratio"), (0, 0, -1, -1), atol=0.01)
    assert drive(on_flat(), 2, throttle=0.5, gear=-1.0)[1]("speed") < -1
    assert abs(drive(on_flat(), 2, throttle=1.0, gear=0.0)[1]("speed")) < 1e-5


def test_slow_turn_follows_ackermann_s_geometry():
    _, read = drive(on_flat(), 3, {"car.velocity[0]": 1.0}, steering=0.8, gear=0.0)
    inner, outer, *rear = read("wheel_steer")
    assert_allclose(1 / np.tan(outer) - 1 / np.tan(inner), TRACK / WHEELBASE, rtol=1e-4)
    assert_allclose(rear, 0)
    radius = read("speed") / read("angular_velocity")[2]
    assert_allclose(radius, WHEELBASE / np.tan(0.8 * 0.6), rtol=0.005)


def test_linear_tires_understeer_by_the_single_track_formula():
    scene, found = on_flat(tire_model="linear", cornering_stiffness=(30e3, 40e3)), []
    for ahead in (0.0, 0.3):
        values = {"car.velocity[0]": 20.0, "car.center_of_mass[0]": ahead}
        _, read = drive(scene, 4, values, steering=0.03, gear=0.0)
        speed, turning = read("speed"), read("angular_velocity")[2]
        found.append((0.018 - WHEELBASE * turning / speed) / (speed * turning))
        front = 0.5 + ahead / WHEELBASE
        assert_allclose(found[-1], MASS * (front / 60e3 - (1 - front) / 80e3), rtol=0.03)
    assert found[1] > 1.5 * found[0]


@cache
def with_slab():
    """Two cars, which do not see each other."""
    like = {"differential_preload": 0.0, "mask": 1, "group": 2}
    slab = dp.Body(
        "slab", dp.Box((10, 20, 0.08)), position=(7, 0, 0.04), motion="static", friction=1.0
    )
    other = replace(car(wheel_cast="sphere", **like), name="other")
    return dp.build(dp.Plane("road"), slab, car(**like), other)


@pytest.mark.slow
def test_only_a_limited_slip_differential_climbs_with_one_wheel_on_ice():
    ice = {"slab.size": (200, 1, 0.2), "slab.position": (0, 0.75, -0.0999), "slab.friction": 0.02}
    way = [
        drive(
            with_slab(),
            4,
            ice | slope(5, (-1, 0)) | {"car.differential_preload": preload},
            throttle=0.5,
        )[0]
        for preload in (0.0, 400.0)
    ]
    assert way[0]["car.position"][-1, 0] < 0 and way[0]["car.wheel_speed"][-1, 2] > 20
    assert way[1]["car.position"][-1, 0] > 1


@pytest.mark.slow
def test_sphere_climbs_a_kerb_smoothly_where_a_ray_jumps():
    """Two springs that are pressed 8 cm at once lift the chassis at 4.8 m/s^2.

    A sphere meets the kerb earlier, and rises at a finite rate, which its dampers feel.
    """
    path, _ = drive(with_slab(), 3, {"car.velocity[0]": 1.0, "other.velocity[0]": 1.0})
    rising = [path[f"{name}.velocity"][:, 2] for name in ("car", "other")]
    first = [(speeds > 1e-3).argmax() for speeds in rising]
    assert np.diff(rising[0], 2).max() * 240 == pytest.approx(4.8, rel=0.1)
    radius, damping = (
        float(with_slab()[1][f"other.{n}"]) for n in ("wheel_radius", "bump_damping")
    )
    ahead = np.sqrt(radius**2 - (radius - 0.08) ** 2)
    felt = 2 * damping * ahead / (radius - 0.08) / 1000
    assert np.diff(rising[1])[first[1]] * 240 == pytest.approx(felt, rel=0.1)
    assert (first[0] - first[1]) / 240 == pytest.approx(ahead, abs=0.01)
    assert path["other.position"][-1, 2] > HEIGHT + 0.03


def test_full_throttle_shifts_up_to_the_speed_that_power_and_drag_give():
    state, params = dp.load(ROOT / "configs" / "car.toml")
    assert abs(drive((state, params), 1)[0]["car.velocity"]).max() < 1e-4
    path, read = drive((state, params), 150, throttle=1.0)
    gears = path["car.engaged_gear"]
    assert gears[np.flatnonzero(np.diff(gears, prepend=0))].tolist() == [1, 2, 3, 4, 5]

    def surplus(speed):
        rpm = speed / 0.31 * 0.84 * 3.9 * 30 / np.pi
        pull = np.interp(rpm, (4500, 6500), (180, 140)) * 0.84 * 3.9 / 0.31
        return pull - 0.42 * speed**2 - 0.012 * 1200 * G

    assert_allclose(read("speed"), brentq(surplus, 40, 70), rtol=0.01)


def test_motor_speeds_up_the_mass_and_all_that_spins():
    motor = {"torque_speeds": (0, 940), "engine_torque": (50, 50), "engine_inertia": 0.05}
    scene = on_flat(powertrain="electric", drive="all", wheel_inertia=1.0, **motor)
    for throttle, gear in ((1.0, 1.0), (-1.0, 1.0), (1.0, -1.0)):
        _, read = drive(scene, 2, throttle=throttle, gear=gear)
        gain = 50 * 9 / RADIUS / (MASS + (4 + 0.05 * 81) / RADIUS**2)
        assert_allclose(read("speed"), 2 * gain * throttle * gear, rtol=0.01)
        assert_allclose(read("engine_output"), 50 * throttle * gear)


@pytest.mark.slow
def test_ground_that_is_free_to_move_feels_the_reaction():
    raft = dp.Body("raft", dp.Box((30, 6, 0.2)), mass=3000.0, position=(0, 0, -0.1), friction=1.0)
    parts = dp.Plane("ice", offset=-0.2), raft, dp.Pair("ice", "raft", friction=0.0), car()
    path = dp.rollout(
        *dp.build(parts), 480, controls={"car.throttle": 1.0}, record=["raft.contact_force"]
    )
    assert path.final["car.velocity[0]"] > 2
    assert_allclose(path.final["raft.velocity[0]"], -path.final["car.velocity[0]"] / 3, rtol=1e-3)
    assert_allclose(path["raft.contact_force"][-1, 2], 4000 * G, rtol=0.01)


def test_step_vmap_and_rollout_batch_agree():
    (state, params), speeds = on_flat(), np.array([0.0, 5.0, 30.0])
    controls = {"car.throttle": 1.0, "car.steering": 0.2}
    batch = dp.rollout_batch(state, params, 10, vary={"car.velocity[0]": speeds}, controls=controls)
    stepped = jax.vmap(lambda speed: dp.reset(state, params, {"car.velocity[0]": speed}))(speeds)
    assert_allclose(stepped["car.wheel_speed"][:, 0], speeds / RADIUS, rtol=1e-6)
    assert stepped["car.engaged_gear"].tolist() == [1, 1, 3]
    for _ in range(10):
        stepped = jax.vmap(dp.step, (0, None, None))(stepped, params, controls)
    for name in ("car.velocity", "car.wheel_speed", "car.engine_speed"):
        assert_allclose(stepped[name], batch.final[name], rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_a_slab_that_tumbles_into_a_wheel_gets_no_more_than_the_springs_energy():
    """The spring is softened to m / (32 h^2) for a body of mass m under any of four wheels."""
    random, worlds = np.random.default_rng(0), 256
    slab = dp.Body("slab", dp.Box((0.6, 0.4, 0.15)), mass=20.0)
    state, params = dp.build(dp.Plane("ground"), car(), slab, dt=1 / 60)
    turns = random.normal(size=(worlds, 4))
    vary = {
        "slab.position": random.uniform((0.95, 0.45, 0.38), (1.55, 1.05, 0.5), (worlds, 3)),
        "slab.orientation": turns / np.linalg.norm(turns, axis=1, keepdims=True),
    }
    path = dp.rollout_batch(state, params, 30, vary=vary, record=["slab.velocity"])
    deepest = params["car.suspension_travel"] + 1.5 * RADIUS
    assert not path.final["diverged"].any()
    assert np.linalg.norm(path["slab.velocity"], axis=-1).max() < deepest * 240 / np.sqrt(32)
