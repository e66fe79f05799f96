"""Pairs between jointed bodies, of which only the nearest have slots."""

import numpy as np
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys.systems.contact.system import ContactSystem


def test_a_squeezed_row_of_beads_bears_the_force_between_neighbours():
    names = [f"bead{n}" for n in range(8)]
    beads = [
        dp.Body(name, dp.Capsule(0.1, 0.2), mass=1.0, position=(0.2 * n, 0, 0))
        for n, name in enumerate(names)
    ]
    rails = [dp.Slider(f"{name}_rail", "world", name, axis=(1, 0, 0)) for name in names]
    state, params = dp.build([*beads, *rails])
    assert params._static.find(ContactSystem).structure.near_group

    squeeze = {"bead0.force": (30.0, 0, 0), "bead7.force": (-30.0, 0, 0)}
    end = dp.rollout(state, params, 120, controls=squeeze).final
    forces = np.linalg.norm(dp.read(end, params, "contact_forces"), axis=1)
    a, b = np.asarray(dp.read(end, params, "contact_parts")).astype(int).T
    between = np.zeros((8, 8))
    np.add.at(between, (np.minimum(a, b), np.maximum(a, b)), forces)
    assert_allclose(between, 30.0 * np.eye(8, k=1), atol=0.1)
