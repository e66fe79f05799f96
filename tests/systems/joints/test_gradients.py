"""Every parameter of a joint, in a case with a closed form. The cases share two scenes."""

from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.linkages import Y, Z, bouncing_pendulum, held
from support.reference import G, bouncing_height, damped_oscillation, jacobian, rotation

import diffphys as dp

T = 2.5
SPIN = {"angular_velocity": (0, 0, 2)}
LOCKED = {"angular_lower": (0, 0, 0), "angular_upper": (0, 0, 0)}


def sag(compliance, damping):
    """How far 1 kg has sunk on a spring."""
    return G * compliance + damped_oscillation(T, -G * compliance, 0, 1, 1 / compliance, damping)


def welded_height(x):
    turn_a, turn_b = rotation([1, 0, x[2], 0]), rotation([1, x[3], 0, 0])
    return x[0] - (turn_a * turn_b.inv()).apply([0.1, 0.2, x[1]])[2]


def shelf(state, params):
    return state["shelved.position[2]"] - params["shelf.height"]


# The parts, the output, the inputs, and the output as a function of them.
CASES = {
    "dry friction": (
        held("rotor", dp.Hinge, SPIN, axis=Z, friction=0.1),
        "rotor.angle",
        ["rotor.friction"],
        lambda x: 0.1 * 2**2 / (2 * x[0]),
    ),
    "damping and armature": (
        held("fan", dp.Hinge, SPIN, axis=Z, damping=0.1, armature=0.05),
        "fan.angle",
        ["fan.damping", "fan.armature"],
        lambda x: 2 * (0.1 + x[1]) / x[0] * (1 - np.exp(-x[0] * T / (0.1 + x[1]))),
    ),
    "velocity motor": (
        held("drill", dp.Hinge, axis=Z, target_rate=3.0, max_effort=0.2),
        "drill.angle",
        ["drill.target_rate", "drill.max_effort"],
        lambda x: x[0] * T - 0.1 * x[0] ** 2 / (2 * x[1]),
    ),
    "weaker in reverse": (
        held("winch", dp.Hinge, axis=Z, target_rate=-3.0, max_effort=5.0, min_effort=-0.2),
        "winch.angle",
        ["winch.min_effort"],
        lambda x: -3 * T - 0.1 * 3**2 / (2 * x[0]),
    ),
    "position motor": (
        held(
            "servo",
            dp.Hinge,
            axis=Z,
            target=1.0,
            target_rate=0.5,
            motor_stiffness=0.4,
            motor_damping=0.05,
        ),
        "servo.angle",
        ["servo.target", "servo.target_rate", "servo.motor_stiffness", "servo.motor_damping"],
        lambda x: (x[0] + x[1] * x[3] / x[2]) * (1 - damped_oscillation(T, 1, 0, 0.1, *x[2:])),
    ),
    "pendulum on its limit": (
        held(
            "flap",
            dp.Hinge,
            {"position": (0.5, 0, 0)},
            anchor=(0, 0, 0),
            axis=Y,
            upper=1.0,
            restitution=0.9,
        ),
        "flap.angle",
        ["flap.upper", "flap.restitution", "flap.anchor_b[0]"],
        lambda x: bouncing_pendulum(T, 0.0, x[0], x[1], -x[2]),
    ),
    "slider on its limit": (
        held("rail", dp.Slider, {"velocity": (-1, 0, 0)}, lower=-0.7, restitution=0.5),
        "rail.offset",
        ["rail.lower", "rail.restitution", "rail_body.velocity[0]"],
        lambda x: x[0] - x[1] * x[2] * (T - x[0] / x[2]),
    ),
    "soft lock": (
        held("mount", dp.FixedJoint, compliance=0.05, damping=0.5),
        "mount_body.position[2]",
        ["mount.compliance", "mount.damping"],
        lambda x: -sag(*x),
    ),
    "soft limit": (
        held("pad", dp.Slider, axis=Z, lower=-0.1, limit_compliance=0.01, damping=20.0),
        "pad.offset",
        ["pad.lower", "pad.limit_compliance"],
        lambda x: x[0] - G * x[1],
    ),
    "frames": (
        held("weld", dp.FixedJoint, {"position": (-0.1, -0.2, -0.3)}, anchor=(0, 0, 0)),
        "weld_body.position[2]",
        ["weld.anchor_a[2]", "weld.anchor_b[2]", "weld.frame_a[2]", "weld.frame_b[1]"],
        welded_height,
    ),
    "rope": (
        held(
            "rope",
            dp.DistanceJoint,
            {"position": (0, 0, -1)},
            rope=True,
            length=5.0,
            restitution=0.6,
        ),
        "rope.offset",
        ["rope.length", "rope.restitution"],
        lambda x: x[0] - bouncing_height(T, x[0] - 1, 0, x[1], radius=0),
    ),
    "cone": (
        held(
            "shoulder", dp.ConeTwist, {"position": (0.3, 0, 0)}, anchor=(0, 0, 0), swing=(0.6, 0.4)
        ),
        "shoulder.angle[1]",
        ["shoulder.swing[0]"],
        lambda x: x[0],
    ),
    "six axes, sliding": (
        held(
            "stage",
            dp.SixDof,
            linear_lower=(0, 0, -0.3),
            linear_upper=(0.2, 0, 1),
            target_rate=(1, 0, -1, 0, 0, 0),
            max_effort=5.0,
            **LOCKED,
        ),
        ["stage.offset[0]", "stage.offset[2]"],
        ["stage.linear_upper[0]", "stage.linear_lower[2]"],
        sum,
    ),
    "six axes, turning to a quarter and a half turn": (
        [
            held(
                "quarter",
                dp.SixDof,
                angular_lower=(0, 0, 0),
                angular_upper=(0, np.pi / 2, 0),
                target_rate=2.0,
                max_effort=(0, 0, 0, 0, 5, 0),
            ),
            held(
                "half",
                dp.SixDof,
                angular_lower=(0, -np.pi, 0),
                angular_upper=(0, 0, 0),
                target_rate=-2.0,
                max_effort=(0, 0, 0, 0, 5, 0),
            ),
            held("loose", dp.SixDof, {"angular_velocity": (0, np.pi / T, 0)}),
        ],
        ["quarter.angle[1]", "half.angle[1]", "loose.angle[1]"],
        ["quarter.angular_upper[1]", "half.angular_lower[1]", "loose_body.angular_velocity[1]"],
        lambda x: x[0] + x[1] + x[2] * T,
    ),
    "gear": (
        [
            held("pinion", dp.Hinge, axis=Z, target_rate=1.0),
            held("rack", dp.Slider, axis=Z, damping=20.0),
            dp.Gear("mesh", "pinion", "rack", ratio=0.1, offset=0.02, compliance=0.01),
        ],
        "rack.offset",
        ["mesh.ratio", "mesh.offset", "mesh.compliance"],
        lambda x: x[0] * T + x[1] - (G + 20 * x[0]) * x[2],
    ),
    "own constraint": (
        [
            dp.Body("shelved", None, mass=1.0),
            dp.Constraint("shelf", shelf, compliance=0.05, params={"height": 0.1}),
        ],
        "shelved.position[2]",
        ["shelf.height", "shelf.compliance"],
        lambda x: (x[0] - G * x[1]) * (1 - np.cos(T / np.sqrt(x[1]))),
    ),
}
COUPLED = ("gear", "own constraint")


def output(state, names):
    return sum(state[name] for name in ([names] if isinstance(names, str) else names))


@cache
def outcome(cases):
    """The scene, its end, and the gradient of the sum of all its cases, which share no input."""
    scene = dp.build([CASES[case][0] for case in cases])

    def total(scene):
        end = dp.rollout(*scene, round(240 * T), record=[]).final
        return sum(output(end, CASES[case][1]) for case in cases), end

    gradient, end = jax.jit(jax.grad(total, has_aux=True))(scene)
    return scene, end, gradient


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_value_and_gradient_match_the_closed_form(case):
    fellows = tuple(other for other in CASES if (other in COUPLED) == (case in COUPLED))
    (scene, end, gradient), (_, outputs, inputs, exact) = outcome(fellows), CASES[case]
    x, found = (
        np.array([pair[n not in pair[0]][n] for n in inputs], float) for pair in (scene, gradient)
    )
    expected = jacobian(exact, x)
    assert output(end, outputs) == pytest.approx(exact(x), rel=0.002)
    assert_allclose(found, expected, rtol=0.01)
    assert abs(expected).min() > 1e-3
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))
