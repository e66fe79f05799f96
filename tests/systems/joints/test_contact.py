"""Mechanisms in contact: a hopper, a gripper, and a chain that strikes a floor."""

from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.linkages import Y, Z
from support.reference import G, quaternion

import diffphys as dp

pytestmark = pytest.mark.slow
LEG = ("hip", "knee", "ankle")
WORLDS, STEPS, DT, ARMATURE = 48, 32, 0.008, 1.0


@cache
def hopper():
    """A planar leg of 16 kg, 4 cm above the floor. Its hip and knee are at their limits."""

    def link(name, radius, length, mass, position, **fields):
        like = {"friction": 1.0, "restitution": 0.0, "group": 2, "mask": 1} | fields
        return dp.Body(name, dp.Capsule(radius, length), mass=mass, position=position, **like)

    def hinge(name, a, b, height, lower, upper):
        like = {"axis": (0, -1, 0), "armature": ARMATURE, "damping": 1.0}
        return dp.Hinge(name, a, b, anchor=(0, 0, height), lower=lower, upper=upper, **like)

    return dp.build(
        dp.Plane("floor"),
        [dp.Body(name, None, mass=1e-3, position=(0, 0, 1.25)) for name in ("cart", "lift")],
        link("torso", 0.05, 0.4, 3.7, (0, 0, 1.25)),
        link("thigh", 0.05, 0.45, 4.1, (0, 0, 0.825)),
        link("shin", 0.04, 0.5, 2.8, (0, 0, 0.35)),
        link("foot", 0.06, 0.39, 5.3, (0.065, 0, 0.1), orientation=quaternion([0, np.pi / 2, 0])),
        dp.Slider("along", "world", "cart", axis=(1, 0, 0)),
        dp.Slider("up", "cart", "lift", axis=Z),
        dp.Hinge("pitch", "lift", "torso", axis=Y),
        hinge("hip", "torso", "thigh", 1.05, -2.6, 0.0),
        hinge("knee", "thigh", "shin", 0.6, -2.6, 0.0),
        hinge("ankle", "shin", "foot", 0.1, -0.8, 0.8),
        dt=DT,
    )


def hop(angles, torques):
    vary = {f"{joint}.angle": angles[:, i] for i, joint in enumerate(LEG)}
    vary |= {f"{joint}.torque": torques[..., i] for i, joint in enumerate(LEG)}
    record = ["energy", "foot.position", "pitch.angle_rate", *(f"{n}.angle_rate" for n in LEG)]
    path = jax.device_get(dp.rollout_batch(*hopper(), STEPS, vary=vary, record=record))
    assert not path.final["diverged"].any()
    return path


def test_limp_hopper_that_lands_on_a_nearly_level_foot_gains_no_energy():
    path = hop(np.outer(np.linspace(-5e-3, 5e-3, WORLDS), Z), np.zeros((WORLDS, STEPS, 3)))
    energy, released = path["energy"], 15.9 * G * 0.04
    assert np.diff(energy).max() < 0.01 * released
    assert_allclose(energy[:, 0] - energy[:, -1], released, rtol=0.05)
    assert_allclose(path["foot.position[2]"][:, -1], 0.06, atol=1e-3)


def test_hoppers_motion_is_continuous_in_its_torques():
    """Eight starts, on and off the limits, each with six torques that are up to 1 mN m apart."""
    random, spread = np.random.default_rng(1), 1e-3
    starts = random.uniform(-5e-3, 5e-3, (8, 3)) + np.outer(np.arange(8) % 2, (-0.2, -0.2, 0))
    offsets = np.tile(np.linspace(0, spread, 6), 8)[:, None, None]
    path = hop(starts.repeat(6, 0), random.normal(0, 20, (STEPS, 3)) + offsets)
    rates = np.stack([path[f"{joint}.angle_rate"][:, -1] for joint in ("pitch", *LEG)], -1)
    on_armature_alone = spread * STEPS * DT / ARMATURE
    assert 0 < np.ptp(rates.reshape(8, 6, -1), axis=1).max() < 10 * on_armature_alone


def test_gripper_holds_a_small_block_while_it_lifts_and_shakes_it():
    """With 2 mu F > m (g + a) the block cannot slip, and the fingers stay its 1 cm apart."""
    parts = [
        dp.Plane("table"),
        dp.Body("palm", None, mass=1.0, motion="kinematic", position=(0, 0, 0.1)),
        dp.Body("block", dp.Box((0.01, 0.02, 0.02)), mass=0.1, position=(0, 0, 0.01), friction=1.0),
        dp.Gear("tie", "left_drive", "right_drive"),
    ]
    like = {"mass": 0.1, "friction": 1.0, "group": 2, "mask": 1}
    motor = {"target_rate": 0.05, "max_effort": 20.0}
    for name, side in (("left", -1), ("right", 1)):
        parts += [
            dp.Body(name, dp.Box((0.01, 0.02, 0.05)), position=(side * 0.015, 0, 0.028), **like),
            dp.Slider(f"{name}_drive", "palm", name, axis=(-side, 0, 0), **motor),
        ]
    mass, force = np.array([(m, f) for m in (0.1, 0.004) for f in (2, 20, 70)]).T
    vary = {"block.mass": mass, "left_drive.max_effort": force, "right_drive.max_effort": force}
    time = (np.arange(1200) + 0.5) / 240
    lift = np.where(abs(time - 1) < 0.5, 0.2 * (1 + np.cos(2 * np.pi * time)), 0)
    shake = np.where(time > 1.5, -0.3 * np.sin(2 * np.pi * time), 0)
    controls = {"palm.velocity": np.c_[0 * time, shake, lift]}
    path = jax.device_get(dp.rollout_batch(*dp.build(parts), controls=controls, vary=vary))

    held = path["block.position"] - path["palm.position"]
    assert np.linalg.norm(held - held[:, :1], axis=-1).max() < 1e-3
    assert_allclose(path["block.position[2]"][:, -1], 0.21, atol=1e-3)
    gap = path["right.position[0]"] - path["left.position[0]"] - 0.01
    assert_allclose(gap[:, 120:], 0.01, atol=5e-4)


def test_elastic_chain_that_strikes_a_floor_at_up_to_100_m_per_s_gains_no_energy():
    links, worlds, random = [f"link{i}" for i in range(5)], 384, np.random.default_rng(2)
    like = {"mass": 0.1, "friction": 0.7, "restitution": 1.0, "group": 2, "mask": 1}
    parts = [
        dp.Body(name, dp.Capsule(0.04, 0.22), position=(0, 0, 1.5 + 0.3 * i), **like)
        for i, name in enumerate(links)
    ]
    heading = random.normal(0, 0.3, (worlds, 3)) - Z
    heading /= np.linalg.norm(heading, axis=1, keepdims=True)
    vary = {f"{name}.friction": np.resize([0, 0.7], worlds) for name in links}
    vary["link0.velocity"] = heading * np.resize([30, 50, 100], worlds)[:, None]
    vary["link0.orientation"] = random.normal(size=(worlds, 4))
    for i in range(4):
        place = {"anchor": (0, 0, 1.65 + 0.3 * i), "axis": (i % 2, 1 - i % 2, 0)}
        parts.append(dp.Hinge(f"joint{i}", *links[i : i + 2], lower=-2.0, upper=2.0, **place))
        vary[f"joint{i}.angle"] = random.uniform(-1.2, 1.2, worlds)
    scene = dp.build(dp.Plane("floor"), parts)
    path = jax.device_get(dp.rollout_batch(*scene, 80, vary=vary, record=["energy"]))

    energy = path["energy"]
    assert_allclose(energy[:, 0], 0.25 * np.resize([30, 50, 100], worlds) ** 2, atol=15)
    assert not path.final["diverged"].any()
    assert (energy.max(1) / energy[:, 0]).max() < 1.01
    assert min(path.final[f"{name}.position[2]"].min() for name in links) > 0
