"""Pairs between jointed bodies, of which only the nearest have slots."""

import numpy as np
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys.systems.contact.system import ContactSystem


def test_a_squeezed_row_of_beads_bears_the_force_between_neighbours():
    names = [f"bead{n}" for n in range(8)]
    beads = [
        dp.Body(name, dp.Sphere(0.1), mass=1.0, position=(0.2 * n, 0, 0))
        for n, name in enumerate(names)
    ]
    rails = [dp.Slider(f"{name}_rail", "world", name, axis=(1, 0, 0)) for name in names]
    state, params = dp.build([*beads, *rails])
    assert params._static.find(ContactSystem).structure.near_group

    squeeze = {"bead0.force": (30.0, 0, 0), "bead7.force": (-30.0, 0, 0)}
    end = dp.rollout(state, params, 120, controls=squeeze).final
    forces = np.linalg.norm(dp.read(end, params, "contact_forces"), axis=1)
    a, b = np.asarray(dp.read(end, params, "contact_parts")).T
    assert (abs(a - b) == 1).sum() == 7
    assert_allclose(forces, np.where(abs(a - b) == 1, 30.0, 0.0), atol=0.1)
