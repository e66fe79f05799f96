"""A small slice of the campaign in experiments/passive_worlds.py."""

import runpy

import pytest
from support.reference import ROOT

WORLDS = 128


@pytest.mark.slow
@pytest.mark.parametrize("scene", ["boxes", "hinges"])
def test_no_passive_world_gains_energy_escapes_diverges_or_lacks_a_gradient(scene):
    script = runpy.run_path(str(ROOT / "experiments/passive_worlds.py"))
    found = script["campaign"](script["scenes"](None)[scene], WORLDS, chunk=WORLDS)
    assert found["worlds"] == WORLDS
    assert not any(found[fault] for fault in script["FAULTS"]), str(found)
