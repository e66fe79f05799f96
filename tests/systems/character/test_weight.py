"""A character on a plank that a hinge holds at its middle."""

from functools import cache

import jax
import numpy as np
import pytest
from support.reference import G

import diffphys as dp

pytestmark = pytest.mark.slow
RATE, HEIGHT, STIFFNESS, INERTIA = 60, 1.0, 3e4, 40.0
STANDING = HEIGHT + 0.05 + 0.92


@cache
def see_saw():
    plank = dp.Body(
        "plank", dp.Box((4, 1, 0.1)), mass=30.0, inertia=INERTIA, position=(0, 0, HEIGHT)
    )
    pivot = dp.Hinge(
        "pivot",
        "world",
        "plank",
        axis=(0, 1, 0),
        target=0.0,
        motor_stiffness=STIFFNESS,
        motor_damping=2e3,
    )
    hero = dp.Character("hero", mass=80.0, position=(1.5, 0, STANDING))
    return dp.build(dp.Plane("floor"), plank, pivot, hero, dt=1 / RATE)


def run(values, start=None, jump=0.0):
    state, params = see_saw()
    controls = {"hero.jump": jump * (np.arange(3 * RATE) == RATE)}
    return dp.rollout(state.replace(start or {}), params.replace(values), controls=controls)


def test_its_weight_bends_a_spring_and_has_a_gradient_in_its_mass():
    """A character keeps its place on the plank, so its lever arm hardly changes."""
    angle, slope = jax.value_and_grad(lambda m: run({"hero.mass": m}).final["pivot.angle"])(80.0)
    assert angle == pytest.approx(80 * G * 1.5 / STIFFNESS, rel=0.01)
    assert slope == pytest.approx(G * 1.5 / STIFFNESS, rel=0.01)


FREE = {"pivot.motor_stiffness": 0.0, "pivot.motor_damping": 1e-6}


def test_it_tips_a_see_saw_as_a_point_mass_would():
    path = run(FREE)
    acceleration = np.diff(path["pivot.angle_rate"][np.array([6, 12])])[0] * RATE / 6
    assert acceleration == pytest.approx(80 * G * 1.5 / (INERTIA + 80 * 1.5**2), rel=0.03)
    assert path.final["pivot.angle"] == pytest.approx(np.arcsin(0.95 / 2), abs=0.02)
    assert abs(path.final["pivot.angle_rate"]) < 1e-2


@pytest.mark.parametrize("mass", [80.0, 8000.0])
def test_it_comes_to_rest_on_a_much_lighter_body(mass):
    path = run(
        {"hero.mass": mass, "pivot.motor_stiffness": 400 * mass, "pivot.motor_damping": 40 * mass}
    )
    assert np.diff(path["pivot.angle"]).min() > -1e-3 and path["hero.grounded"][1:].all()


def test_a_landing_passes_on_its_momentum():
    """From rest to rest, the mean force on the ground does not depend on what happens between."""
    path = run({}, {"hero.position[2]": STANDING + 2})
    assert not path["hero.grounded"][RATE // 2]
    assert path["pivot.angle"][1:].mean() == pytest.approx(
        float(run({})["pivot.angle"][1:].mean()), rel=0.02
    )


def test_a_jump_pushes_the_ground_away():
    path = run(FREE | {"gravity": (0, 0, -1e-3)}, jump=1.0)
    impulse = 4 / (1 / 80 + 1 / 30 + 1.5**2 / INERTIA)
    assert path["pivot.angle_rate"][RATE + 1] == pytest.approx(impulse * 1.5 / INERTIA, rel=0.01)


def test_the_default_character_has_the_mass_of_a_person():
    scene = dp.build(dp.Plane("floor"), dp.Character("hero"))
    assert dp.read(*scene, "hero.mass") == pytest.approx(75, abs=1)
