"""The readout of the impulse that contact gave in a step."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp

PARTS = ["ball", "other", "floor"]
RECORD = [f"{name}.contact_impulse" for name in PARTS] + ["ball.momentum", "other.momentum"]


@pytest.mark.parametrize(
    "settings",
    [{}, {"contact_budget": 8}, {"contact": "penalty"}, {"contact": "barrier"}],
    ids=["static", "broad_phase", "penalty", "barrier"],
)
def test_it_is_the_change_of_momentum_that_weight_does_not_explain(settings):
    bouncy = {} if "contact" in settings else {"restitution": 0.7}
    ball = dp.Body(
        "ball", dp.Sphere(0.1), mass=2.0, position=(0, 0, 0.2), velocity=(2, 0, 0), **bouncy
    )
    other = dp.Body("other", dp.Sphere(0.1), mass=1.0, position=(0.5, 0.05, 0.1))
    state, params = dp.build(ball, other, dp.Plane("floor"), **settings)
    path = dp.rollout(state, params, 240, record=RECORD)
    for name, mass in ("ball", 2.0), ("other", 1.0):
        weight = mass * np.array([0, 0, -9.81]) * path.time[:, None]
        gained = path[f"{name}.momentum"] - path[f"{name}.momentum"][0] - weight
        received = np.cumsum(path[f"{name}.contact_impulse"], 0)
        if settings.get("contact") == "penalty":  # its force is sampled once in each substep
            assert_allclose(received[-1], gained[-1], atol=0.01 * np.abs(gained).max())
        else:
            assert_allclose(received, gained, atol=0.02)
    assert np.abs(path["other.momentum"][-1, 0]) > 0.5
    assert_allclose(sum(path[f"{name}.contact_impulse"] for name in PARTS), 0, atol=1e-5)


def test_a_bounce_and_its_gradient():
    start = {"position": (0, 0, 0.102), "velocity": (0, 0, -3.0)}
    ball = dp.Body("ball", dp.Sphere(0.1), mass=2.0, restitution=0.5, **start)
    state, params = dp.build(ball, dp.Plane("floor", restitution=0.5), gravity=(0, 0, 0))

    def impulse(mass):
        own = params.replace({"ball.mass": mass})
        return dp.read(dp.step(state, own), own, "ball.contact_impulse[2]")

    assert_allclose(jax.value_and_grad(impulse)(2.0), (2.0 * 3.0 * 1.5, 3.0 * 1.5), rtol=1e-3)
