"""Keeping values in range in a user's own optax loop."""

import jax
import numpy as np
import optax
import pytest
from support.reference import ROOT
from support.scenes import ball

import diffphys as dp

PARAMS = ball()[1]


def descend(targets, start, bounds=None):
    """Adam with far too long a first step, on the squared distance from some targets."""
    optimiser = optax.chain(
        optax.adam(optax.linear_schedule(3.0, 0, 400)), dp.keep_in_range(PARAMS, bounds)
    )

    def step(carry, _):
        values, memory = carry
        gradient = {name: values[name] - targets[name] for name in values}
        updates, memory = optimiser.update(gradient, memory, values)
        return (optax.apply_updates(values, updates), memory), values

    return jax.lax.scan(step, (start, optimiser.init(start)), length=400)[1]


def test_values_stay_inside_their_ranges_and_still_reach_an_optimum_there():
    targets = {"ball.restitution": 1.3, "ball.mass": -1, "ball.friction": 0.2, "gravity[2]": -30}
    start = PARAMS.select(list(targets)) | {"mine": jax.numpy.zeros(())}
    path = descend(targets | {"mine": -5}, start, {"gravity[2]": (-12, -8)})
    assert 0.999 < path["ball.restitution"][-1] <= path["ball.restitution"].max() < 1
    assert 0 < path["ball.mass"].min() < 1e-6 and path["ball.friction"].min() > 0
    last = [path[name][-1] for name in ("ball.friction", "gravity[2]", "mine")]
    assert last == pytest.approx([0.2, -12, -5], rel=1e-3)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"ball.restitution": 1.3}, "ball.restitution is 1.3, but must be from 0 to 1"),
        ({"ball.mass": 0.0}, "ball.mass is 0.0, but must be above 0"),
        ({"gravity[1]": np.nan}, "gravity is .* must be finite"),
    ],
)
def test_the_check_names_the_value_in_one_world_and_in_a_batch(values, message):
    bad = PARAMS.replace(values)
    with pytest.raises(dp.DiffphysError, match=message):
        dp.check_params(bad)
    with pytest.raises(dp.DiffphysError, match=message.split()[0]):
        dp.check_params(jax.tree.map(lambda *each: np.stack(each), PARAMS, bad))


def test_the_check_passes_a_scene_with_every_system():
    assert dp.check_params(dp.load(ROOT / "tests/format_1/scene.toml")[1]) is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dp.keep_in_range(PARAMS, {"ball.mass": (2, 1)}), "must be below high"),
        (lambda: dp.keep_in_range(PARAMS).update({}, None), "needs the values"),
        (lambda: dp.keep_in_range(PARAMS, {"mas": (1, 2)}).update({}, None, {}), '"mas"'),
        (lambda: jax.jit(dp.check_params)(PARAMS), "outside of jit"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(dp.DiffphysError, match=message):
        call()
