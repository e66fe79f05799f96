"""The energy balance removes what no source has supplied, and leaves all else alone."""

from itertools import pairwise

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys.rigid.solver import newton

G, WORLDS = 9.81, 64
LINKS = [f"link{i}" for i in range(3)]


def chain(**settings):
    """Three links of 0.3 m and 1 kg, upright above a floor."""
    parts = [
        dp.Body(name, dp.Capsule(0.04, 0.22), mass=1.0, position=(0, 0, 0.2 + 0.3 * i))
        for i, name in enumerate(LINKS)
    ]
    parts += [
        dp.Hinge(f"joint{i}", *LINKS[i : i + 2], anchor=(0, 0, 0.35 + 0.3 * i), axis=(i, 1 - i, 0))
        for i in range(2)
    ]
    return dp.build(dp.Plane("floor"), parts, **settings)


def test_chain_gains_no_energy_even_if_every_solve_overshoots_tenfold(monkeypatch):
    solve = newton.solve

    def overshoot(*problem):
        found = solve(*problem)
        return found._replace(change=found.change.times(10.0))

    monkeypatch.setattr(newton, "solve", overshoot)
    random = np.random.default_rng(0)
    vary = {"link0.velocity": random.normal(0, 3, (WORLDS, 3)), "joint0.angle": np.ones(WORLDS)}
    scene = chain(dt=0.004)  # no other test has this dt, so none gets this compiled program
    path = dp.rollout_batch(*scene, 60, vary=vary, record=["energy"])
    assert not path.final["diverged"].any()
    assert (path["energy"].max(1) / path["energy"][:, 0]).max() < 1.01


def test_chain_that_whips_faster_than_the_substep_stays_joined_and_keeps_its_momentum():
    """Its links turn by up to about 8 rad in a substep. A joint may open by half a link at most."""
    random = np.random.default_rng(0)
    vary = {f"joint{i}.angle_rate": random.uniform(-1000, 1000, WORLDS) for i in range(2)}
    vary["link0.position"] = np.tile([0, 0, 1000.0], (WORLDS, 1))
    fields = ["position", "orientation", "momentum"]
    record = ["energy", *(f"{name}.{field}" for name in LINKS for field in fields)]
    scene = chain(substeps=1, gravity=(0, 0, 0))
    path = jax.device_get(dp.rollout_batch(*scene, 60, vary=vary, record=record))

    def end(name, side):
        reach = dp.rotations.rotate(path[f"{name}.orientation"], np.array([0, 0, 0.15 * side]))
        return path[f"{name}.position"] + reach

    for a, b in pairwise(LINKS):
        assert np.linalg.norm(end(a, 1) - end(b, -1), axis=-1).max() < 0.3 / 2
    momentum = sum(path[f"{name}.momentum"] for name in LINKS)
    assert np.abs(momentum - momentum[:, :1]).max() < 1e-4 * np.abs(momentum).max()
    assert (path["energy"].max(1) / path["energy"][:, 0]).max() < 1.003


@pytest.mark.parametrize("substeps", [1, 4])
def test_work_of_forces_efforts_and_lifting_is_left_alone(substeps):
    like = {"mass": 2.0, "friction": 0.0}
    state, params = dp.build(
        dp.Plane("floor", friction=0.0),
        dp.Body("sunk", dp.Sphere(0.1), position=(0, 0, 0.05), velocity=(0.01, 0, 0), **like),
        dp.Body("pushed", dp.Sphere(0.1), position=(0, 1, 0.1), **like),
        dp.Body("wheel", dp.Sphere(0.1), position=(0, 2, 1), **like),
        dp.Hinge("axle", "world", "wheel", axis=(0, 0, 1), armature=0.012),
        substeps=substeps,
    )
    controls = {"pushed.force": np.tile([6.0, 0, 0], (240, 1)), "axle.torque": np.full(240, 0.1)}
    final = dp.rollout(state, params, 240, controls=controls).final
    assert final["sunk.position[2]"] == pytest.approx(0.1, abs=2e-3)
    assert_allclose(final["sunk.velocity[0]"], 0.01, rtol=1e-4)
    assert_allclose(final["pushed.velocity[0]"], 6.0 / 2.0, rtol=1e-4)
    assert_allclose(final["axle.angle_rate"], 0.1 / (0.4 * 2.0 * 0.1**2 + 0.012), rtol=1e-4)


def test_arm_on_a_hinge_keeps_its_spin_at_any_rate_and_its_time_up_to_a_radian_in_a_substep():
    arm = dp.Body("arm", dp.Capsule(0.02, 0.4), mass=1.0, position=(0, 0, 0.2))
    hinge = dp.Hinge("axle", "world", "arm", anchor=(0, 0, 0), axis=(1, 0, 0))
    scene, rates = dp.build(arm, hinge, gravity=(0, 0, 0), substeps=1), np.array([70.0, 200, 700])
    final = dp.rollout_batch(*scene, 240, vary={"axle.angle_rate": rates}).final
    assert_allclose(final["axle.angle_rate"], rates, rtol=0.01)
    assert_allclose(final["axle.angle"][:2], rates[:2], rtol=0.1)


def test_energy_that_an_impact_passes_on_is_left_alone():
    """An arm of inertia I strikes a ball at 1 m from its axle, elastically and under gravity."""
    state, params = dp.build(
        dp.Body("arm", dp.Sphere(0.1), mass=5.0, position=(1, 0, 0), restitution=1.0, friction=0.0),
        dp.Hinge("axle", "world", "arm", anchor=(0, 0, 0), axis=(0, 0, 1)),
        dp.Body("ball", dp.Sphere(0.1), mass=0.1, position=(1, 0.2001, 0), restitution=1.0),
    )
    speeds, inertia = np.array([2.0, 10, 50]), 5.0 * (1 + 0.4 * 0.1**2)
    final = dp.rollout_batch(state, params, 3, vary={"axle.angle_rate": speeds}).final
    assert_allclose(final["ball.velocity[1]"], 2 * speeds * inertia / (inertia + 0.1), rtol=2e-3)
