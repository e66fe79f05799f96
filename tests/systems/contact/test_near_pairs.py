"""Pairs between jointed bodies, of which only the nearest have slots."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.reference import ROOT

import diffphys as dp
from diffphys.systems.contact.system import ContactSystem

SQUEEZE = {"bead0.force": (30.0, 0, 0), "bead7.force": (-30.0, 0, 0)}


def row_of_beads():
    names = [f"bead{n}" for n in range(8)]
    beads = [
        dp.Body(name, dp.Capsule(0.1, 0.2), mass=1.0, position=(0.2 * n, 0, 0))
        for n, name in enumerate(names)
    ]
    rails = [dp.Slider(f"{name}_rail", "world", name, axis=(1, 0, 0)) for name in names]
    return dp.build([*beads, *rails])


def assert_squeezed(end, params, atol):
    forces = np.linalg.norm(dp.read(end, params, "contact_forces"), axis=1)
    a, b = np.asarray(dp.read(end, params, "contact_parts")).astype(int).T
    between = np.zeros((8, 8))
    np.add.at(between, (np.minimum(a, b), np.maximum(a, b)), forces)
    assert_allclose(between, 30.0 * np.eye(8, k=1), atol=atol)


def test_a_squeezed_row_of_beads_bears_the_force_between_neighbours():
    state, params = row_of_beads()
    assert params._static.find(ContactSystem).structure.near_group
    end = dp.rollout(state, params, 120, controls=SQUEEZE).final
    assert_squeezed(end, params, 0.1)
    assert dp.read(end, params, "bead0.contact_impulse[0]") == pytest.approx(-30 / 240, rel=0.01)


def test_a_state_with_a_slot_for_every_pair_keeps_its_forces():
    """Release 0.1.0 stored it, after the same 120 steps."""
    _, params = row_of_beads()
    assert_squeezed(dp.read_state(ROOT / "tests/format_1/beads.npz", params), params, 0.1)
