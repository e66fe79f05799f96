"""Ellipsoids, against their support function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import diffphys as dp

RADII = np.array([0.1, 0.2, 0.35])


@pytest.mark.parametrize("ground", ["plane", pytest.param("box", marks=pytest.mark.slow)])
def test_gap_to_the_ground_and_its_gradient_in_the_radii(ground):
    slab = dp.Body("floor", dp.Box((4, 4, 1)), motion="static", position=(0, 0, -0.5))
    egg = dp.Body("egg", dp.Ellipsoid(RADII), position=(0, 0, 0.36))
    state, params = dp.build(dp.Plane("floor") if ground == "plane" else slab, egg)

    def gap(radii, orientation):
        posed = state.replace({"egg.orientation": orientation})
        return dp.read(posed, params.replace({"egg.radii": radii}), "contact_gaps").min()

    turns = Rotation.random(16, random_state=0)
    gaps, slopes = jax.vmap(jax.value_and_grad(gap), (None, 0))(
        RADII, turns.as_quat(scalar_first=True)
    )
    up = turns.inv().apply((0, 0, 1))
    height = np.linalg.norm(up * RADII, axis=1)
    assert_allclose(gaps, 0.36 - height, atol=1e-5)
    assert_allclose(slopes, -(up**2) * RADII / height[:, None], atol=2e-3)
    assert dp.read(state, params, "egg.mass") == pytest.approx(4000 / 3 * np.pi * RADII.prod())


@pytest.mark.slow
def test_ray_hits_where_the_quadric_says():
    state, params = dp.build(dp.Body("egg", dp.Ellipsoid(RADII)))
    directions = Rotation.random(8, random_state=1).apply((1, 0, 0))
    hit = dp.ray_cast(state, params, -directions, directions)
    assert_allclose(hit.distance, 1 - 1 / np.linalg.norm(directions / RADII, axis=1), atol=1e-4)


@pytest.mark.slow
def test_it_rocks_on_its_side_with_the_period_of_small_oscillations():
    (low, _, long), tilt = RADII, 0.004
    lying = Rotation.from_rotvec((0, np.pi / 2 + tilt, 0)).as_quat(scalar_first=True)
    height = np.hypot(low * np.cos(tilt), long * np.sin(tilt))
    egg = dp.Body(
        "egg", dp.Ellipsoid(RADII), position=(0, 0, height), orientation=lying, friction=1.0
    )
    spin = dp.rollout(*dp.build(dp.Plane("floor"), egg), 240)["egg.angular_velocity[1]"]
    omega = np.sqrt(9.81 * (long**2 / low - low) / (low**2 + (low**2 + long**2) / 5))
    assert_allclose(
        spin, -tilt * omega * jnp.sin(omega * np.arange(241) / 240), atol=0.03 * tilt * omega
    )
