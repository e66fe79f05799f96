"""One compiled scene for each rate: a floor, three boxes that can be anywhere, and a crate."""

from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.reference import G, quaternion

import diffphys as dp

pytestmark = pytest.mark.optimised
RADIUS, HALF, SKIN = 0.3, 0.9, 0.02
TALL, AWAY = HALF + SKIN, (100.0, 100.0, 50.0)
RATES = [pytest.param(30, marks=pytest.mark.slow), 60, pytest.param(240, marks=pytest.mark.slow)]
SECONDS = 10


@cache
def scene(rate):
    blocks = [dp.Body(name, dp.Box((1, 1, 1)), position=AWAY, motion="kinematic") for name in "abc"]
    crate = dp.Body("crate", dp.Box((1, 1, 1)), mass=10.0, position=(-100, 0, 0.5))
    hero = dp.Character("hero", dp.Capsule(RADIUS, 1.2), position=(0, 0, TALL))
    return dp.build(dp.Plane("floor"), blocks, crate, hero, dt=1 / rate)


@jax.jit
def one_second(state, params, controls):
    return dp.rollout(state, params, round(1 / params.dt), controls=controls)


def run(rate, values, seconds, move=(0, 0, 0), jump=0, crouch=0, start=None):
    state, params = scene(rate)
    params = params.replace({name: value for name, value in values.items() if name in params})
    state = start or state.replace({name: value for name, value in values.items() if name in state})
    given = {"hero.move": move, "hero.jump": jump, "hero.crouch": crouch}
    controls, paths = {name: np.array(value, np.float32) for name, value in given.items()}, []
    for _ in range(round(seconds)):
        paths.append(one_second(state, params, controls))
        state = paths[-1].final
    names = ["hero.position", "hero.grounded", "hero.velocity"]
    return *(np.concatenate([path[name][1:] for path in paths]) for name in names), state


def block(name, low, high, turn=(0, 0, 0)):
    """Turned about the origin."""
    orientation, middle = quaternion(turn), (np.array(low) + high) / 2
    position = dp.rotations.rotate(orientation, middle)
    return {
        f"{name}.size": np.subtract(high, low),
        f"{name}.position": position,
        f"{name}.orientation": orientation,
    }


def paces(test):
    return pytest.mark.parametrize("rate", RATES)(
        pytest.mark.parametrize("speed", [0.2, 2.0])(test)
    )


def rates(test):
    return pytest.mark.parametrize("rate", RATES)(test)


def time_for(way, speed):
    return np.ceil(way / speed)


@paces
def test_slides_along_a_wall_met_at_45_degrees(rate, speed):
    move = np.array([1, 1, 0]) * speed / np.sqrt(2)
    places, _, velocities, _ = run(rate, block("a", (0.4, -9, -1), (1, 9, 3)), 2, move)
    assert_allclose(velocities[:, 1], move[1], rtol=0.01)
    assert np.linalg.norm(velocities[1:], axis=1).max() <= speed * 1.001
    assert_allclose(places[-1, [0, 2]], [0.4 - RADIUS - SKIN, TALL], atol=1e-4)


@paces
@pytest.mark.parametrize("case", ["plain", "beside a wall", "tilted", "too high"])
def test_steps(rate, speed, case):
    height, tilt = (
        {"tilted": 0.2, "too high": 0.35}.get(case, 0.25),
        np.radians(10) * (case == "tilted"),
    )
    values = block("a", (0.4, -9, -1), (9, 9, height), (0, -tilt, 0))
    values |= {"floor.normal": (-np.sin(tilt), 0, np.cos(tilt))}
    values |= block("b", (-9, RADIUS + SKIN, -1), (9, 1, 3)) if case == "beside a wall" else {}
    move = (speed, 0.3 * speed * (case == "beside a wall"), 0)
    places, grounded, *_ = run(rate, values, time_for(0.8, speed), move)
    x, _, z = places[-1]
    assert grounded[2:].all()
    if case == "too high":
        assert_allclose([x, places[:, 2].max()], [0.4 - RADIUS - SKIN, TALL], atol=2e-3)
    else:
        assert x == pytest.approx(time_for(0.8, speed) * speed, rel=0.03)
        assert z == pytest.approx(0.6 + x * np.tan(tilt) + (height + 0.32) / np.cos(tilt), abs=1e-3)


@paces
def test_stays_grounded_down_stairs(rate, speed):
    values = {"hero.position": (0, 0, TALL + 0.75)}
    for i, name in enumerate("abc"):
        values |= block(name, (-1, -1, -1), (0.1 + 0.3 * i, 1, 0.75 - 0.25 * i))
    places, grounded, *_ = run(rate, values, time_for(1.2, speed), (speed, 0, 0))
    assert grounded.all()
    assert places[-1, 2] == pytest.approx(TALL, abs=1e-4)


def slope(degrees):
    return block("a", (-9, -9, -1), (9, 9, 0), (0, -np.radians(degrees), 0))


@paces
def test_slopes(rate, speed):
    places, grounded, *_ = run(rate, slope(30) | {"hero.position": (2, 0, 2.2)}, 2)
    assert grounded[-1] and abs(places[:, 0] - 2).max() < 1e-4
    places, grounded, *_ = run(
        rate, slope(30) | {"hero.position": (-0.1, 0, TALL)}, 2, (speed, 0, 0)
    )
    assert grounded.all() and places[-1, 0] == pytest.approx(2 * speed - 0.1, rel=0.01)
    places, *_ = run(rate, slope(55) | {"hero.position": (-0.3, 0, TALL)}, 3, (speed, 0, 0))
    assert places[:, 2].max() < TALL + 2e-3
    places, grounded, *_ = run(rate, slope(55) | {"hero.position": (1, 0, 2.7)}, 2)
    assert not grounded[: rate // 3].any() and grounded[-1]
    assert places[-1, 2] == pytest.approx(TALL, abs=2e-3)


@paces
def test_is_still_in_a_corner_and_backs_out(rate, speed):
    values = block("a", (-9, 0, -1), (9, 1, 3), (0, 0, -np.pi / 6)) | {
        "hero.position": (-0.8, 0.05, TALL)
    }
    values |= block("b", (-9, -1, -1), (9, 0, 3), (0, 0, np.pi / 6))
    places, _, _, state = run(rate, values, 3, (speed, 0.1 * speed, 0))
    assert_allclose(places[-rate // 2 :] - [-2 * (RADIUS + SKIN), 0, TALL], 0, atol=1e-4)
    places, *_ = run(rate, values, 1, (-speed, 0, 0), start=state)
    assert places[-1, 0] == pytest.approx(-0.64 - speed, abs=1e-3)


@rates
@pytest.mark.parametrize("rise", [0.5, -0.5])
def test_rides_a_turning_lift_and_keeps_its_velocity_in_a_jump(rate, rise):
    values = block("a", (-3, -3, 9), (3, 3, 10)) | {"hero.position": (2, 0, 10 + TALL)}
    *_, state = run(rate, values, 1)
    state = state.replace({"a.velocity": (0, 0, rise), "a.angular_velocity": (0, 0, 0.5)})
    places, grounded, _, state = run(rate, values, SECONDS, start=state)
    time = np.arange(1, len(places) + 1) / rate
    assert_allclose(
        places,
        np.c_[2 * np.cos(time / 2), 2 * np.sin(time / 2), 10 + TALL + rise * time],
        atol=2e-3,
    )
    assert grounded.all() and scene(rate)[1].parts[int(state["hero.ground"])] == "a"
    assert_allclose(state["hero.orientation"], quaternion((0, 0, 5)), atol=2e-3)
    velocities = run(rate, values, 1, jump=1, start=state)[2]
    assert_allclose(velocities[rate // 2, :2], [-np.sin(5), np.cos(5)], atol=0.02)
    assert velocities[0, 2] == pytest.approx(4 + rise - G / rate / 2, abs=0.01)


@paces
def test_passes_a_low_ceiling_crouched_and_stands_when_there_is_room(rate, speed):
    values = block("a", (0.4, -9, 1.3), (0.4 + 1.5 * speed, 9, 3))
    assert run(rate, values, 1, (speed, 0, 0))[0][-1, 0] < 0.1
    *_, state = run(rate, values, time_for(0.6, speed), (speed, 0, 0), crouch=1)
    *_, state = run(rate, values, 1, start=state)
    assert state["hero.crouched"] and state["hero.position[2]"] == pytest.approx(
        0.54 + SKIN, abs=1e-4
    )
    *_, state = run(rate, values, 3, (speed, 0, 0), start=state)
    assert not state["hero.crouched"] and state["hero.position[2]"] == pytest.approx(TALL, abs=1e-4)


@paces
def test_pushes_a_light_box_and_is_stopped_by_a_heavy_one(rate, speed):
    values = {"crate.position": (0.85, 0, 0.5)}
    places, _, _, state = run(rate, values, 2, (speed, 0, 0))
    assert 0.8 * 2 * speed < places[-1, 0] < state["crate.position[0]"] - 0.8
    places, _, _, state = run(rate, values | {"crate.mass": 500.0}, 2, (speed, 0, 0))
    assert_allclose([places[-1, 0], state["crate.position[0]"]], [0.03, 0.85], atol=2e-3)


@rates
def test_jump_peaks_at_the_closed_form(rate):
    assert run(rate, {}, 1, jump=1)[0][:, 2].max() - TALL == pytest.approx(16 / (2 * G), rel=0.01)


@rates
def test_never_passes_a_thin_wall_and_comes_out_of_a_thick_one(rate):
    places = run(rate, block("a", (5, -9, -1), (5.01, 9, 3)), 1, (50, 0, 0))[0]
    assert places[:, 0].max() == pytest.approx(5 - RADIUS - SKIN, abs=1e-3)
    places = run(rate, block("a", (-0.2, -9, -1), (1, 9, 5)), 1)[0]
    assert_allclose(places[-1], [-0.2 - RADIUS - SKIN, 0, TALL], atol=1e-3)


@pytest.mark.slow
def test_gradients_in_the_open_along_a_wall_and_through_a_jump():
    floor, hero = dp.Plane("floor"), dp.Character("hero", position=(0, 0, TALL))
    state, params = dp.build(
        floor, dp.Plane("wall", normal=(-0.6, -0.8, 0), offset=-1.0), hero, dt=1 / 30
    )

    @jax.jit
    @jax.jacrev
    def slopes(given):
        move, values = given
        controls = {"hero.move": move, "hero.jump": np.arange(30) == 20, "hero.crouch": 1.0}
        return dp.rollout(state, params.replace(values), controls=controls).final["hero.position"]

    values, normal = (
        params.select(["hero.skin", "hero.jump_speed", "hero.crouch_ratio"]),
        np.array([0.6, 0.8, 0]),
    )
    level = np.diag([1.0, 1, 0])
    assert_allclose(slopes((np.array([-1.0, 0.2, 0]), values))[0], level, atol=1e-4)
    of_move, of_values = slopes((np.array([2.0, 0.5, 0]), values))
    assert_allclose(of_move, level - np.outer(normal, normal), atol=1e-3)
    assert_allclose(of_values["hero.skin"], [-0.6, -0.8, 1], atol=1e-3)
    assert_allclose(of_values["hero.jump_speed"], [0, 0, 1 / 3], atol=1e-4)
    assert_allclose(of_values["hero.crouch_ratio"], [0, 0, HALF], atol=1e-3)


@pytest.mark.slow
def test_gradient_of_a_pushed_box_in_the_push_force():
    crate = dp.Body("crate", dp.Box((1, 1, 1)), mass=400.0, position=(0.82, 0, 0.5), friction=0.0)
    state, params = dp.build(
        dp.Plane("floor"), crate, dp.Character("hero", position=(0, 0, TALL)), dt=1 / 30
    )

    def way(force):
        own = params.replace({"hero.push_force": force})
        return dp.rollout(state, own, 30, controls={"hero.move[0]": 2.0}).final["crate.position[0]"]

    assert jax.jacfwd(way)(400.0) == pytest.approx(1 / (2 * 400), rel=0.01)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"shape": dp.Capsule(-0.3, 1)}, "radius is -0.3"),
        ({"slope_limit": 1.6}, "slope_limit is 1.6"),
    ],
)
def test_bad_character_is_named(fields, message):
    with pytest.raises(dp.DiffphysError, match=message):
        dp.build(dp.Plane("floor"), dp.Character("hero", **fields))


@pytest.mark.slow
def test_box_and_capsule_on_a_heightfield_meet_and_stop_at_a_cliff():
    x = np.linspace(-4, 4, 33)
    heights = np.interp(x, [-4, -3, -1, 1, 3, 4], [3.4, 0.4, 0, 0, 0.4, 0.4])[:, None] + 0 * x
    state, params = dp.build(
        dp.Body("hill", dp.Heightfield(heights, (8, 8)), motion="static"),
        dp.Character("hero", position=(-2, 0, 1.2)),
        dp.Character("block", dp.Box((0.6, 0.6, 1.8)), position=(2, 0, 1.2)),
        dt=1 / 30,
    )
    vary = {"hero.move[0]": np.array([2.0, -2.0]), "block.move[0]": np.array([-2.0, 0.0])}
    path = dp.rollout_batch(state, params, 60, vary=vary)
    hero, block = path["hero.position"][:, -1], path["block.position"][:, -1]
    assert block[0, 0] - hero[0, 0] == pytest.approx(0.6 + SKIN, abs=2e-3)
    assert_allclose([hero[0, 2], block[0, 2]], TALL, atol=1e-3)
    assert -3 < hero[1, 0] < -2.6 and path["hero.grounded"][:, 10:].all()
    assert_allclose(block[1], [2, 0, 0.26 + HALF + SKIN / np.cos(np.arctan(0.2))], atol=1e-3)
