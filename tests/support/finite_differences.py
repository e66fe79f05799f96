"""Checking a gradient against finite differences, which takes float64."""

import jax
import numpy as np
import pytest


@pytest.fixture(autouse=True)
def in_float64():
    """For every test of a module that imports it."""
    with jax.enable_x64():
        yield


def assert_slope_matches(values, function, gradient, name):
    """Along a random direction of one value, in which it is also not zero.

    If the two one-sided differences disagree, the step spans a jump, and a shorter one is taken.
    """
    value = np.asarray(values[name])
    change = 1e-7 * (abs(value).max() or 1) * np.random.default_rng(1).normal(size=value.shape)
    for step in (1, 0.01):
        above, here, below = (
            function(values | {name: values[name] + s * change}) for s in (step, 0, -step)
        )
        if abs(above - 2 * here + below) < 0.5 * abs(above - below):
            break
    slope = float((gradient[name] * change).sum())
    expected = float(above - below) / (2 * step)
    assert abs(slope) > 1e-13, slope
    assert slope == pytest.approx(expected, rel=0.01, abs=0), (slope, expected)
