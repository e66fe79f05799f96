"""Bad input gets a message that names the cause and the fix."""

import re
from operator import setitem

import jax
import numpy as np
import pytest
from support.scenes import ball, cube, oscillator

import diffphys as dp

BALL = dp.Sphere(0.1)
RECORDING = dp.Trajectory([0, 0.1], {"ball.position": [[0, 0, 1], [0, 0, 0.95]]})


def body(shape=BALL, **fields):
    return lambda: dp.build(dp.Body("a", shape, **fields))


def beside_a_ball(*parts, **settings):
    return lambda: dp.build(dp.Plane("floor"), dp.Body("ball", BALL, mass=1.0), *parts, **settings)


def fitting(free, recordings=RECORDING, **options):
    return lambda: dp.fit(*ball(), recordings, free, **options)


FREE = {"ball.restitution": (0, 1)}
CASES = {
    'body "a": mass is -0.37, but must be above 0 (kg).': body(mass=-0.37),
    "position is [0.0, nan, 0.0], but must be finite": body(position=(0, np.nan, 0)),
    "position is (1, 2), but must be 3 numbers (m)": body(position=(1, 2)),
    "mass is 'heavy', but must be a number": body(mass="heavy"),
    "must be of a length above 0, such as (1, 0, 0, 0)": body(orientation=(0, 0, 0, 0)),
    "restitution is 1.5, but must be from 0 to 1": body(restitution=1.5),
    'body "a": box: size is [1.0, 0.0, 1.0], but must be above 0': body(dp.Box((1, 0, 1))),
    "must be above 0 about every axis": body(inertia=(1, -1, 1)),
    "mass and density are both given": body(mass=1.0, density=1.0),
    "mass is missing": body(None),
    'Use motion="kinematic"': body(motion="static", velocity=(1, 0, 0)),
    'body "a": unknown key "mas". Did you mean "mass"': body(mas=1.0),
    "with params.replace": lambda: jax.grad(lambda mass: body(mass=mass)())(1.0),
    'the name "ball" is already used by a body': beside_a_ball(dp.Body("ball", BALL)),
    "text without dots": beside_a_ball(dp.Body("a.b", BALL)),
    'b is "bal", but must be a body or "world". Did you mean "ball"?': beside_a_ball(
        dp.Spring("s", "world", "bal")
    ),
    'a and b are both "ball"': beside_a_ball(dp.Spring("s", "ball", "ball")),
    "have two pairs": beside_a_ball(dp.Pair("ball", "floor"), dp.Pair("floor", "ball")),
    'force "f": There is no control "ball.push"': beside_a_ball(
        dp.Force("f", lambda *_: {"ball.push": (0, 0, 1)})
    ),
    'unknown key "substep". Did you mean "substeps"': beside_a_ball(substep=2),
    "contact is 'wet', but must be one of": beside_a_ball(contact="wet"),
    'Set contact="penalty"': beside_a_ball(contact_stiffness=1e4),
    "Lower it to 9.12e+05 or less, or raise substeps to 42": beside_a_ball(
        contact="penalty", contact_stiffness=1e8
    ),
    "spring.stiffness is 1e+08 N/m, too high": lambda: oscillator(stiffness=1e8),
    "The scene has no body": lambda: dp.build(dp.Plane("floor")),
    'margin would do nothing. Set contact="barrier"': beside_a_ball(contact_margin=0.01),
    "but impulse contact acts by impulses": beside_a_ball(integrator="rk4"),
    "but barrier contact acts by impulses": beside_a_ball(integrator="heun", contact="barrier"),
    "but joints and constraints act by impulses": beside_a_ball(
        dp.PointJoint("j", "world", "ball"), integrator="rk4", contact="penalty"
    ),
    "mask is -1, but must be a whole number from 0 to": body(mask=-1),
    "contact_budget is 0, but must be": beside_a_ball(contact_budget=0),
    "direction has no length": lambda: dp.ray_cast(*ball(), (0, 0, 1), (0, 0, 0)),
    "origin has shape (2,), but must end in (3,)": lambda: dp.ray_cast(*ball(), (0, 1), (0, 0, 1)),
    "queries do not agree": lambda: dp.sphere_cast(*ball(), np.eye(3), (0, 0, 1), [0.1, 0.2]),
    'no body or plane "bal". Did you mean "ball"?': lambda: dp.closest(*ball(), "bal"),
    '"floor" has no convex shape': lambda: dp.closest(*ball(), "floor", "ball"),
    'Did you mean "ball.position"': lambda: ball()[0]["ball.positon"],
    '"gravity[3]" is out of range': lambda: ball()[1]["gravity[3]"],
    'plane "floor" was built without friction': lambda: ball()[1].replace({"floor.friction": 1}),
    "get the derived value from diffphys.read": lambda: ball()[1]["ball.inertia"],
    "was given shape (2,), but must have shape ()": lambda: ball()[1].replace(
        {"ball.mass": [1, 2]}
    ),
    "Expected (state, params)": lambda: dp.step(*ball()[::-1]),
    "come from scenes with different parts": lambda: dp.step(ball()[0], cube()[1]),
    "has 3 rows, but needs one for each of the 5 steps": lambda: dp.rollout(
        *ball(), 5, controls={"ball.force": np.zeros((3, 3))}
    ),
    "steps is missing": lambda: dp.rollout(*ball()),
    'The scene has no "ball.speed"': lambda: dp.rollout(*ball(), 1, record=["ball.speed"]),
    "policy: the function returned int": lambda: dp.rollout(*ball(), 1, policy=lambda _: 0),
    'Use state = state.replace({"ball.position"': lambda: setitem(ball()[0], "ball.position", 0),
    "To change it, build the scene again": lambda: dp.batch(*ball(), {"dt": [0.1, 0.2]}),
    'Did you mean "follow"': lambda: dp.view.save("a.png", *ball(), folow="ball"),
    "same number of worlds": lambda: dp.batch(
        *ball(), {"ball.mass": [1, 2], "ball.radius": [1] * 3}
    ),
    "but needs (worlds, 3)": lambda: dp.batch(*ball(), {"ball.velocity": [1, 2, 3]}),
    "Give it one row for each time": lambda: dp.Trajectory([0, 1], {"a.position": np.eye(3)}),
    "low is 1, but must be below high": fitting({"ball.friction": (1, 0)}),
    "can only be from 0 to 1": fitting({"ball.restitution": (0, 2)}),
    "must be above 0 on a log scale": fitting({"ball.mass": dp.Free(0, 1, log=True)}),
    'free has "gravity" twice': fitting({"gravity": (-10, 0), "gravity[2]": (-10, 0)}),
    "There are no recordings": fitting(FREE, []),
    'observe has "ball.velocity"': fitting(FREE, observe=["ball.velocity"]),
    'recording 0: The scene has no "bal.position"': fitting(
        FREE, dp.Trajectory([0, 1], {"bal.position": np.ones((2, 3))})
    ),
    "Check that its time is in seconds": fitting(FREE, dp.Trajectory([0, 1e6], RECORDING.channels)),
}


@pytest.mark.parametrize(("message", "mistake"), CASES.items(), ids=CASES)
def test_mistake_is_named(message, mistake):
    with pytest.raises(dp.DiffphysError, match=re.escape(message)):
        mistake()


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(dp.DiffphysWarning, match="scale=") as caught:
        dp.read_trajectory({"t": np.arange(9), "z": 1000 * np.arange(9)}, body="ball")
    assert caught[0].filename == __file__
