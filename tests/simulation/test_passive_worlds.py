"""A small slice of the campaign in experiments/passive_worlds.py."""

import runpy

import pytest
from support.reference import ROOT

import diffphys as dp

WORLDS = 128
HEIGHTS, RATES = ([f"body{i}.{field}[2]" for i in (0, 1)] for field in ("position", "velocity"))


@pytest.mark.slow
@pytest.mark.parametrize("scene", ["boxes", "hinges"])
def test_no_passive_world_gains_energy_escapes_diverges_or_lacks_a_gradient(scene):
    script = runpy.run_path(str(ROOT / "experiments/passive_worlds.py"))
    found = script["campaign"](script["scenes"](None)[scene], WORLDS, chunk=WORLDS)
    assert found["worlds"] == WORLDS
    assert not any(found[fault] for fault in script["FAULTS"]), str(found)


def test_light_cylinder_under_a_heavy_hull_neither_gains_energy_nor_stands_still():
    """One long substep has jams on the rim, drifts that are cut short, and rewinds that fail."""
    script = runpy.run_path(str(ROOT / "experiments/passive_worlds.py"))
    scene = dp.build(script["scenes"](None)["hulls"], substeps=1)
    for seed in range(4):
        state, params = script["random_worlds"](*scene, seed, 1024)
        path = dp.rollout_batch(state, params, 60, record=["energy", *HEIGHTS, *RATES])
        assert script["energy_gain"](state, params, path["energy"]).max() < 0.003
        for height, rate in zip(HEIGHTS, RATES, strict=True):
            falls_fast = (path[rate][:, -8:] < -10).all(1)
            slows = path[rate][:, -1] > 0.99 * path[rate][:, -9]
            descends = path[height][:, -9] - path[height][:, -1] > 0.1
            assert not (falls_fast & ~slows & ~descends).any()


@pytest.mark.slow
def test_a_tendon_that_only_takes_energy_keeps_the_balance():
    script = runpy.run_path(str(ROOT / "experiments/passive_worlds.py"))
    tendon = dp.Tendon("pair", {"joint0": 1.0, "joint2": -1.0}, damping=1e-4)
    parts = [*script["scenes"](None)["hinges"], tendon]
    found = script["campaign"](parts, 2048, gradients=False, substeps=1)
    assert not any(found.get(fault) for fault in script["FAULTS"]), str(found)
