"""Multilayer perceptrons, as plain dicts of arrays."""

from collections.abc import Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
from jax import Array

Weights = dict[str, Array]
LAST_SCALE = 0.05
"""The last layer starts small, so that a new network gives nearly zero."""


def initial_weights(key: Array, sizes: Sequence[int]) -> Weights:
    """`sizes` are those of the input, the hidden layers and the output."""
    weights = {}
    for layer, shape in enumerate(pairwise(sizes)):
        own = jax.random.fold_in(key, layer)
        scale = LAST_SCALE if layer == len(sizes) - 2 else 1.0
        weights[f"matrix_{layer}"] = jax.random.normal(own, shape) * scale / shape[0] ** 0.5
        weights[f"bias_{layer}"] = jnp.zeros(shape[1])
    return weights


def apply_network(weights: Weights, inputs: Array) -> Array:
    """Each hidden layer is scaled to a root mean square of 1, and then passes a SiLU."""
    layers = len(weights) // 2
    for layer in range(layers):
        inputs = inputs @ weights[f"matrix_{layer}"] + weights[f"bias_{layer}"]
        if layer < layers - 1:
            inputs = jax.nn.silu(inputs * jax.lax.rsqrt((inputs**2).mean(-1, keepdims=True) + 1e-5))
    return inputs
