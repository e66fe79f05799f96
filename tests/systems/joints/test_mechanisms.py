"""Chains, loops, users' constraints, and joints together with contact."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ellipk
from support.linkages import ROD, Y, bouncing_pendulum, chain, four_bar_rocker, held, point
from support.reference import ROOT, G, jacobian, relative_error, rotation

import diffphys as dp
from diffphys.io.scene import SceneFile

pytestmark = [pytest.mark.optimised, pytest.mark.slow]

LINKS = [f"link{i}" for i in range(10)]


@pytest.fixture(scope="module")
def chains():
    """Level, level with a heavy end, and hanging with a heavy end."""
    masses = np.array([1.0, 100, 100])
    vary = {"link9.mass": masses, "link9.inertia": np.outer(masses, ROD)}
    vary["link0_joint.angle"] = [0, 0, np.pi / 2]
    state, params = dp.build(chain("link", 10))
    record = [*state.names(), "energy", "link0_joint.reaction_force"]
    return jax.device_get(dp.rollout_batch(state, params, 2400, vary=vary, record=record))


def widest_gap(path):
    starts, ends = ([point(path, link, (x, 0, 0)) for link in LINKS] for x in (-0.1, 0.1))
    return np.linalg.norm(np.subtract(starts, [0 * ends[0], *ends[:-1]]), axis=-1).max()


def test_chain_of_ten_stays_closed_and_keeps_its_energy(chains):
    assert widest_gap(chains.world(0)) < 5e-4
    assert abs(chains["energy"][0]).max() < 0.02 * 98.1


def test_chain_with_a_heavy_end_stays_closed_and_gains_no_energy(chains):
    assert widest_gap(chains.world(1)) < 5e-3
    assert chains["energy"][1].max() < 1e-5 * G * (8.1 + 190)


def test_chain_with_100_times_the_mass_at_its_end_keeps_its_energy_for_ten_seconds(chains):
    """Its energy starts at zero, and the scale is what it releases in falling to the vertical."""
    assert abs(chains["energy"][1]).max() < 0.02 * G * (8.1 + 190)


def test_hanging_chain_loads_its_top_joint_with_its_weight(chains):
    assert_allclose(chains["link0_joint.reaction_force"][2, 1:], [(0, 0, 1069.3)] * 2400, atol=1.0)


def test_loops_close_and_a_bead_keeps_to_its_wire():
    """A four-bar linkage, five pendulums each hinged twice over, and a bead on a circle."""

    def wire(state):
        x, y, z = state["bead.position"]
        return jnp.stack([jnp.hypot(x, z) - 0.2, y])

    def lift(state):
        return state["load.position[2]"] - 0.1 * jnp.sin(state["time"])

    linkage = SceneFile.read(ROOT / "configs/four_bar.toml")
    bars = [part for part, _ in linkage.parts()]
    doors = [
        [
            held(
                f"top{i}",
                dp.Hinge,
                {"position": (0.2, 0, 0), "inertia": 0.01},
                anchor=(0, 1, 0),
                axis=Y,
            ),
            dp.Hinge(f"bottom{i}", f"top{i}_body", "world", anchor=(0, -1, 0), axis=Y),
        ]
        for i in range(5)
    ]
    own = [dp.Body("bead", None, mass=0.3, position=(0.2, 0, 0)), dp.Constraint("wire", wire)]
    own += [dp.Body("load", None, mass=1.0), dp.Constraint("lift", lift)]
    path = jax.device_get(dp.rollout(*dp.build(bars, doors, own), 250))

    assert path["drive.angle"][-1] == pytest.approx(3 * 250 / 240, rel=0.01)
    assert_allclose(path["pivot.angle"], four_bar_rocker(path["drive.angle"]), atol=1e-4)
    assert_allclose(path["load.position[2]"], 0.1 * np.sin(path.time), atol=1e-5)
    for body, length in (("bead", 0.2), ("top4_body", 0.25)):
        x, y, z = path[f"{body}.position"].T
        assert_allclose(np.c_[np.hypot(x, z) - 0.2, y], 0, atol=1e-5)
        assert z[1:].max() == pytest.approx(0, abs=2e-4)
        rows = np.flatnonzero(x[:-1] * x[1:] <= 0)
        crossings = path.time[rows] + x[rows] / (x[rows] - x[rows + 1]) / 240
        assert_allclose(np.diff(crossings), 2 * np.sqrt(length / G) * ellipk(0.5), rtol=1e-3)


def test_pendulum_strikes_a_floor_with_its_restitution_and_a_true_gradient():
    bob = dp.Body(
        "bob",
        dp.Sphere(0.05),
        mass=1.0,
        inertia=0.05,
        position=(0.5, 0, 0),
        friction=0.0,
        restitution=0.8,
    )
    state, params = dp.build(
        dp.Plane("floor", offset=-0.3),
        bob,
        dp.Hinge("pivot", "world", "bob", anchor=(0, 0, 0), axis=Y),
    )

    def angle(x):
        changed = params.replace({"floor.offset": x[0], "bob.restitution": x[1]})
        return dp.rollout(state, changed, 120, record=[]).final["pivot.angle"]

    def exact(x):
        return bouncing_pendulum(0.5, 0.0, np.arcsin(-(x[0] + 0.05) / 0.5), x[1], 0.5, 0.05)

    x = np.array([-0.3, 0.8])
    slopes, value = jax.jacfwd(lambda x: (angle(x),) * 2, has_aux=True)(x)
    assert value == pytest.approx(exact(x), rel=0.002)
    assert relative_error(slopes, jacobian(exact, x)) < 0.01


@pytest.mark.parametrize("contact", ["impulse", "penalty"])
def test_two_balls_fixed_together_come_to_rest_on_a_floor(contact):
    balls = [
        dp.Body(n, dp.Sphere(0.1), mass=1.0, position=(x, 0, 0.11 + x / 30))
        for n, x in (("a", 0), ("b", 0.3))
    ]
    soft = {"contact_stiffness": 2e4, "contact_damping": 100.0} if contact == "penalty" else {}
    scene = dp.build(
        dp.Plane("floor"), balls, dp.FixedJoint("weld", "a", "b"), contact=contact, **soft
    )
    end = dp.rollout(*scene, 120, record=[]).final
    height = 0.1 - (G / 2e4 if soft else 0)
    assert_allclose([end["a.position[2]"], end["b.position[2]"]], height, atol=3e-5)
    assert np.linalg.norm(end["b.position"] - end["a.position"]) == pytest.approx(
        np.hypot(0.3, 0.01), abs=1e-6
    )


def test_car_drives_at_its_wheels_rate_and_the_unflippable_one_turns_upright():
    """With all its angles free, the unflippable car is the plain one, which saves a compile."""
    state, params = dp.load(ROOT / "configs/unflippable_car.toml")
    wheels = params.select(name for name in params if name.endswith(".target_rate"))
    vary = {name: [10.0, rate, rate] for name, rate in wheels.items()}
    for name, free in (
        ("upright.angular_lower", np.ones(3)),
        ("upright.angular_upper", -np.ones(3)),
    ):
        vary[name] = np.array([free, free, params[name]])
    vary["chassis.torque[0]"] = np.outer([0, 2500, 2500], np.arange(1560) // 120 == 1)
    paths = jax.device_get(dp.rollout_batch(state, params, vary=vary))
    driven, flipped, turned = map(paths.world, range(3))

    def least_up(path):
        return rotation(path["chassis.orientation"]).apply([0, 0, 1])[:, 2].min()

    assert abs(driven["chassis.velocity"][480:] - (10 * 0.25, 0, 0)).max() < 0.02 * 2.5
    assert least_up(flipped) < 0
    assert least_up(turned) > np.cos(np.hypot(0.2, 0.2) + 0.01)
    assert turned["upright.angle[2]"][-1] > 2 * np.pi
