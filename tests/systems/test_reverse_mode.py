"""Reverse mode through every system, each in its smallest scene that has a closed form.

Appearances are left out, as they have no parameters.
"""

from typing import NamedTuple

import jax
import numpy as np
import pytest
from support import cars
from support.reference import G
from support.scenes import WEIGHTLESS, ball, oscillator

import diffphys as dp
from diffphys.scene.system import SYSTEMS

STEPS, T = 120, 0.5


class Case(NamedTuple):
    """`slope` is that of the last value of `output` in a parameter or a control."""

    scene: tuple
    output: str
    input: str
    slope: float
    controls: tuple = ()


def bodies():
    """With quadratic drag c, the speed is v / (1 + c v t / m)."""
    puck = dp.Body("puck", None, mass=2.0, drag=0.5, velocity=(4, 0, 0))
    slope = -(4**2) * T / 2 / (1 + 0.5 * 4 * T / 2) ** 2
    return Case(dp.build(puck, gravity=WEIGHTLESS), "puck.velocity[0]", "puck.drag", slope)


def springs():
    frequency = np.sqrt(40 / 0.5)
    slope = -0.1 * np.sin(frequency * T) * T * frequency / (2 * 40)
    return Case(oscillator(damping=0.0), "bob.position[0]", "spring.stiffness", slope)


def joints():
    """A damper slows a wheel as exp(-c t / I)."""
    wheel = dp.Body("wheel", None, mass=1.0, inertia=0.2, angular_velocity=(3, 0, 0))
    scene = dp.build(wheel, dp.Hinge("axle", "world", "wheel", damping=0.1))
    return Case(scene, "axle.angle_rate", "axle.damping", -3 * T / 0.2 * np.exp(-0.1 * T / 0.2))


def actuators():
    """The gain times the input is a steady force on a slider."""
    cart, rail = dp.Body("cart", None, mass=2.0), dp.Slider("rail", "world", "cart")
    scene = dp.build(cart, rail, dp.Actuator("drive", "rail", input=3.0))
    return Case(scene, "rail.offset_rate", "drive.gain", 3 * T / 2)


def medium():
    """Stokes's drag slows a cube of half extent r as exp(-6 pi mu r t / m)."""
    cube = dp.Body("cube", dp.Box((0.2, 0.2, 0.2)), mass=1.0, velocity=(4, 0, 0))
    scene = dp.build(cube, dp.Medium("oil", density=0.0, viscosity=0.5), gravity=WEIGHTLESS)
    decay = 6 * np.pi * 0.1 * T
    return Case(scene, "cube.velocity[0]", "oil.viscosity", -4 * decay * np.exp(-0.5 * decay))


def contact():
    """A ball that lands at the speed v leaves at the restitution times v."""
    return Case(ball(restitution=0.5), "ball.velocity[2]", "ball.restitution", np.sqrt(2 * G * 0.9))


def cloth():
    """Two particles of 10 g hang from pins, each by a spring of half the stiffness."""
    hanging = {"orientation": (0.5**0.5, 0.5**0.5, 0, 0), "pins": [1, 3], "air_damping": 60.0}
    material = {"mass": np.full(4, 0.01), "stiffness": 100.0, "shear_stiffness": 0.0}
    scene = dp.build(dp.Cloth("sheet", size=(1, 1), resolution=(2, 2), **hanging, **material))
    return Case(scene, "sheet.positions[0, 2]", "gravity[2]", 0.01 / 50)


def vehicles():
    """A car at rest sags by m g / 4 k, and follows a change of k with critical damping."""
    frequency = np.sqrt(4 * 30e3 / cars.MASS)
    critical = float(2 * frequency * cars.MASS / 4)
    scene = cars.on_flat(bump_damping=critical, rebound_damping=critical)
    slope = cars.MASS * G / (4 * 30e3**2) * (1 - (1 + frequency * T) * np.exp(-frequency * T))
    return Case(scene, "car.position[2]", "car.suspension_stiffness", slope)


def characters():
    """While it is in the air, a jump's height is v t - g t^2 / 2."""
    scene = dp.build(dp.Plane("floor"), dp.Character("hero", position=(0, 0, 0.92)))
    return Case(scene, "hero.position[2]", "hero.jump_speed", T, (("hero.jump", 1.0),))


def destruction():
    """A blast deals a bond its impulse times the bond's area and the falloff, in each step."""
    halves = {"seed_points": [(0, -0.2, 0), (0, 0.2, 0)], "pins": "-z", "mask": 0}
    wall = dp.Destructible("wall", dp.Box((0.1, 1, 1)), damage_radius=0.5, **halves)
    blast = ("wall.blast", 1.0), ("wall.blast_position", np.array([0.3, 0, 0]))
    slope = STEPS * 0.1 * (1 - 0.3**2 / 0.5**2) ** 2
    return Case(dp.build(wall), "wall.damage[0]", "wall.blast", slope, blast)


def fluid():
    """Between two walls b apart, a liquid sinks at the mean speed rho g b^2 / (12 eta)."""
    block = {"size": (0.04, 0.01, 0.04), "spacing": 0.01, "viscosity": 1.0, "sound_speed": 2.0}
    scene = dp.build(dp.Fluid("oil", **block, planar=True, side_walls="world"))
    return Case(scene, "oil.velocities[0, 2]", "oil.viscosity", 1000 * G * 0.01**2 / 12)


@pytest.mark.parametrize("system", [name for name in SYSTEMS if name != "appearance"])
def test_the_gradient_matches_the_closed_form(system):
    case = globals()[system]()
    state, params = case.scene

    def output(params, controls):
        return dp.rollout(state, params, STEPS, controls=controls, record=[]).final[case.output]

    in_params, in_controls = jax.jit(jax.grad(output, (0, 1)))(params, dict(case.controls))
    found = in_params[case.input] if case.input in params else in_controls[case.input]
    assert found == pytest.approx(case.slope, rel=0.01)
