"""Persistent loads against beam theory, and pins that break. All tests share one scene."""

from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.reference import G
from support.scenes import with_values

import diffphys as dp

pytestmark = pytest.mark.slow
DENSITY, WIDTH, DEPTH, CELL, CELLS = 2000.0, 0.3, 0.2, 0.25, 8
LENGTH, LINE_LOAD, MODULUS = CELLS * CELL, DENSITY * WIDTH * DEPTH * G, WIDTH * DEPTH**2 / 6
CUTS = CELL * np.arange(1, CELLS)
"""The distance of each bond from the end of a beam."""
BEAM = {
    "shape": dp.Box((LENGTH, WIDTH, DEPTH)),
    "density": DENSITY,
    "seed_points": [(CELL * (n + 0.5) - LENGTH / 2, 0, 0) for n in range(CELLS)],
    "tensile_strength": 1e9,
    "hardness": 1e9,
}
STEPS = 24


@cache
def site():
    rail = dp.Capsule(0.05, 1.0)
    across = {"orientation": (1, 1, 0, 0), "motion": "static"}
    return dp.build(
        dp.Plane("floor"),
        dp.Destructible("ledge", position=(0, 0, 3), pins="-x", pin_hardness=1e9, **BEAM),
        dp.Destructible("span", position=(0, 3, 1.15), friction=0.0, **BEAM),
        [dp.Body(n, rail, position=(x, 3, 1), **across) for n, x in (("a", -0.95), ("b", 0.95))],
        dp.Body("ball", dp.Sphere(0.1), mass=100.0, position=(0, -3, 0.1)),
    )


@jax.jit
def tenth(state, params, force):
    return dp.rollout(state, params, STEPS, controls={"ledge_7.force": force}, record=[]).final


def run(values, tenths=5, force=(0, 0, 0)):
    state, params = with_values(*site(), values)
    for _ in range(tenths):
        state = tenth(state, params, np.array(force, np.float32))
    assert not state["diverged"] and not state["overflow"]
    return state


def along(state, name, field):
    """A value of each bond between chunks, in the order of their places."""
    places = dp.Destructible("any", **BEAM).fracture().bond_positions[:, 0]
    return np.asarray(state[f"{name}.{field}"])[np.argsort(places)]


def principal(moment, shear):
    bending = moment / MODULUS / 2
    return bending + np.hypot(bending, shear / (WIDTH * DEPTH))


def cantilever(end_load=0.0):
    beyond = LENGTH - CUTS
    moment = LINE_LOAD * beyond**2 / 2 + end_load * (beyond - CELL / 2)
    return principal(moment, LINE_LOAD * beyond + end_load)


def test_a_cantilever_has_the_stresses_of_beam_theory():
    assert_allclose(along(run({}, 1), "ledge", "stress"), cantilever(), rtol=0.01)
    pulled = run({}, 1, force=(0, 0, -500))
    assert_allclose(along(pulled, "ledge", "stress"), cantilever(500), rtol=0.01)


def test_a_body_that_rests_on_it_adds_its_weight():
    end = run({"ball.position": (0.875, 0, 3.2)})
    assert_allclose(along(end, "ledge", "stress"), cantilever(100 * G), rtol=0.01)


def test_a_loose_beam_is_bent_by_its_supports_and_not_by_falling():
    support = LINE_LOAD * LENGTH / 2
    moment = support * (CUTS - 0.05) - LINE_LOAD * CUTS**2 / 2
    expected = principal(moment, support - LINE_LOAD * CUTS)
    assert_allclose(along(run({}), "span", "stress"), expected, rtol=0.01)
    assert run({"span.position": (0, 3, 9)})["span.stress"].max() < 1e-3 * expected.max()


def test_a_spinning_beam_is_in_tension():
    end = run({"span.position": (0, 3, 9), "span.angular_velocity": (0, 0, 10)})
    expected = DENSITY * 10**2 * CUTS * (LENGTH - CUTS) / 2
    assert_allclose(along(end, "span", "stress"), expected, rtol=0.01)


def test_an_overhang_breaks_at_its_root_and_falls_whole():
    assert not run({"ledge.tensile_strength": 1.02 * cantilever()[0]})["ledge.broken"].any()
    end = run({"ledge.tensile_strength": 0.98 * cantilever()[0]})
    assert along(end, "ledge", "broken").tolist() == [1, 0, 0, 0, 0, 0, 0]
    assert end["ledge_7.position[2]"] < 2 and end["ledge_0.position[2]"] == pytest.approx(3)
    (event,) = dp.break_events(end)
    assert_allclose([*event.position, event.time], [-0.75, 0, 3, 1 / 240], atol=1e-5)


def test_an_overhang_falls_once_its_prop_is_gone():
    weak = {"ledge.tensile_strength": 0.5 * cantilever()[0]}
    prop = (0, 0, 3 / 8 * LINE_LOAD * (LENGTH - CELL))
    assert not run(weak, force=prop)["ledge.broken"].any()
    assert run(weak)["ledge_7.position[2]"] < 2


def test_a_hard_enough_blow_frees_a_pinned_chunk():
    """The ball stops dead on the pinned chunk, half the beam's width from its centre."""
    throw = {"ball.position": (-0.875, -0.26, 3), "ball.velocity": (0, 5, 0), "gravity": (0, 0, 0)}
    falloff = (1 - (WIDTH / 2) ** 2 / (2 * CELL) ** 2) ** 2
    hardness = 100 * 5 * falloff / (CELL * WIDTH * DEPTH) ** (2 / 3)
    held, freed = (run(throw | {"ledge.pin_hardness": n * hardness}, 1) for n in (1.02, 0.98))
    assert not held["ledge.broken"].any() and abs(held["ledge_0.position[1]"]) < 1e-6
    assert freed["ledge.broken"].tolist() == [0] * 7 + [1] and freed["ledge_0.position[1]"] > 0.1
    assert dp.read(freed, site()[1], "ledge.momentum")[1] + 100 * freed[
        "ball.velocity[1]"
    ] == pytest.approx(500, rel=1e-3)


def test_a_pin_s_strength_has_a_gradient():
    state, params = site()

    def strength(hardness):
        return dp.read(state, params.replace({"ledge.pin_hardness": hardness}), "ledge.strength")[
            -1
        ]

    assert jax.grad(strength)(1e3) == pytest.approx((CELL * WIDTH * DEPTH) ** (2 / 3), rel=1e-4)


def test_pin_hardness_needs_pins():
    with pytest.raises(dp.DiffphysError, match="pin_hardness, but no pins"):
        dp.build(dp.Destructible("beam", pin_hardness=1.0, **BEAM))
