"""What a step keeps of the broad and narrow phases, against scenes that keep nothing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from support.convex import STONE
from support.scenes import WEIGHTLESS, final

import diffphys as dp

pytestmark = pytest.mark.slow
SIMPLE = [dp.Sphere(0.1), dp.Box((0.2, 0.15, 0.1)), dp.Capsule(0.05, 0.2)]


def least_gaps(state, params):
    """The least gap of each pair of parts that overlaps."""
    parts, gaps = (np.asarray(dp.read(state, params, f"contact_{f}")) for f in ("parts", "gaps"))
    order = np.argsort(-gaps)
    return {frozenset(parts[n].tolist()): gaps[n] for n in order if gaps[n] < 0}


@pytest.mark.parametrize("shapes", [SIMPLE, SIMPLE[:1], SIMPLE[1::-1]])
def test_simple_shapes_have_the_gaps_of_their_fixed_slots(shapes):
    random = np.random.default_rng(0)
    turns = Rotation.random(18, rng=random).as_quat(scalar_first=True)
    bodies = [
        dp.Body(f"b{n}", shapes[n % len(shapes)], position=at, orientation=turns[n])
        for n, at in enumerate(random.uniform(0, 0.55, (18, 3)))
    ]
    fixed, listed = (
        least_gaps(*dp.build(dp.Plane("floor"), bodies, contact_budget=budget))
        for budget in (None, 128)
    )
    assert len(fixed) > 10 and fixed.keys() == listed.keys()
    assert_allclose([listed[pair] for pair in fixed], list(fixed.values()), atol=1e-3)


def test_a_struck_ball_finds_its_next_pair_within_the_step():
    """The second ball is at rest as the step begins, and far from the third."""
    state, params = dp.build(
        [
            dp.Body(name, dp.Sphere(0.1), position=(x, 0, 0), restitution=1.0)
            for name, x in (("a", 0.0), ("b", 0.205), ("c", 0.445))
        ],
        gravity=WEIGHTLESS,
        contact_budget=8,
    )
    end = final((state, params), {"a.velocity": (20, 0, 0)}, 1)
    assert_allclose([end[f"{name}.velocity[0]"] for name in "abc"], (0, 0, 20), atol=0.02)
    assert end["c.position[0]"] == pytest.approx(0.445 + 20 * params.dt - 0.045, abs=1e-4)


def test_a_budget_that_holds_the_pairs_of_one_substep_is_enough():
    """All balls fly side by side, so margins for the whole step would give 20 pairs."""
    places = [(0.25 * (n % 3), 0.25 * (n // 3), 0) for n in range(9)]
    balls = [
        dp.Body(f"b{n}", dp.Sphere(0.1), position=at, velocity=(0, 0, 10))
        for n, at in enumerate(places)
    ]
    assert final(dp.build(balls, gravity=WEIGHTLESS, contact_budget=8), {}, 2)["overflow"] == 0


def test_a_slow_cylinder_rolls_on_at_its_speed_in_a_pile():
    """Its manifold is kept for whole steps. The other bodies only make the scene a pile."""
    lying = Rotation.from_euler("x", np.pi / 2).as_quat(scalar_first=True)
    rolling = {"velocity": (0.02, 0, 0), "angular_velocity": (0, 0.2, 0), "orientation": lying}
    state, params = dp.build(
        dp.Plane("floor"),
        dp.Body("roller", dp.Cylinder(0.1, 0.3), position=(0, 0, 0.1), **rolling),
        [dp.Body(f"b{n}", dp.Sphere(0.1), position=(n, 2, 0.1)) for n in range(33)],
    )
    end = final((state, params), {}, 480)
    assert end["roller.velocity[0]"] == pytest.approx(0.02, rel=0.005)
    assert end["roller.position[2]"] == pytest.approx(0.1, abs=2e-5)


def test_the_gradient_of_a_slow_slide_off_a_ball_has_the_closed_form():
    """The manifold is kept in every step, but its normal turns with the start."""
    state, params = dp.build(
        dp.Body("dome", dp.Sphere(1.0), motion="static", friction=0.0),
        dp.Body("ball", dp.Sphere(0.5), position=(0, 0, 1.5), friction=0.0),
        dp.Body("stone", dp.ConvexHull(STONE), position=(9, 0, 0)),
        contact_budget=8,
    )

    def angle(start):
        at = 1.5 * jnp.array([jnp.sin(start), 0, jnp.cos(start)])
        return final((state, params), {"ball.position": at}, 120)["ball.position[0]"] / 1.5

    growth = np.cosh(np.sqrt(9.81 / 1.5) * 0.5)  # of an inverted pendulum
    assert angle(2e-3) == pytest.approx(2e-3 * growth, rel=0.01)
    assert jax.grad(angle)(2e-3) == pytest.approx(growth, rel=0.01)
