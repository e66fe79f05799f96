"""Lists that are partly in use: a kernel skips their unused items, and no result changes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support.guard_pages import LANES, OTHER_LANES, check

from diffphys.backend.compiler import assemble
from diffphys.backend.compiler.schedule import Block
from diffphys.math.compaction import compact

SLOTS, ROWS = 120, 9
RANDOM = np.random.default_rng(0)
COUNTS = np.array([0, 1, 15, 16, 17, 64, 119, 120, 500, -3, 2**31 - 1], "i4")
VALUES = RANDOM.normal(size=(len(COUNTS), SLOTS)).astype("f4")
INDICES = RANDOM.integers(0, ROWS, VALUES.shape).astype("i4")


def masked(values, indices, count):
    used = np.arange(SLOTS) < count
    return jnp.where(used, jnp.sqrt(values**2 + 1) * values[indices], 7.0), used & (values > 0)


def scattered(values, indices, count):
    owners = jnp.where(np.arange(SLOTS) < count, indices, -1)
    sums = jnp.zeros(ROWS).at[owners].add(jnp.where(owners < 0, 0.0, values**2))
    return sums, jnp.ones(ROWS).at[owners].min(jnp.where(owners >= 0, values, jnp.inf))


def swept(values, indices, count):
    """Rows of a list that was dealt out, in a loop within a loop."""
    used = count > np.arange(SLOTS).reshape(-1, 3).T

    def relax(table, row):
        old, index, flags = row
        new = old * 0.5 + table[index] * 0.01
        return table + jnp.zeros(ROWS).at[index].add(jnp.where(flags, new, 0.0)), new

    def sweep(last, _):
        return lax.scan(relax, last[0], (last[1], indices.reshape(3, -1), used)), None

    table, last = lax.scan(sweep, (values[:ROWS], values.reshape(3, -1)), length=3)[0]
    return table, jnp.where(used, last, 0.0)


def growing(values, _, count):
    """The count changes between iterations, so each must leave all its items for the next."""

    def iteration(last, _):
        values, count = last
        used = np.arange(SLOTS) < count
        return (values * 0.5 + 1, count + 20), jnp.where(used, jnp.abs(values), 0.0).sum()

    return lax.scan(iteration, (values, count % 200), length=4)[1]


def branched(values, _, count):
    """The count comes out of the same branch as the items."""
    values, count = lax.cond(count % 2, lambda: (values * 2, count), lambda: (-values, count // 2))
    return jnp.where(np.arange(SLOTS) < count, values**2, 0.0)


def two_counts(values, _, count):
    shared = values**2
    return [jnp.where(np.arange(SLOTS) < own, shared + 1, 0.0) for own in (count, 90 - count // 2)]


def backward(values, indices, count):
    def loss(table):
        return (jnp.where(np.arange(SLOTS) < count, table[indices], 0.0) * values).sum()

    return jax.grad(loss)(values[:ROWS])


FUNCTIONS = [masked, scattered, swept, growing, branched, two_counts, backward]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_results_are_as_in_xla(function):
    check(function, VALUES, INDICES, COUNTS, lanes=LANES + OTHER_LANES, rtol=1e-5, atol=1e-5)


def test_a_count_can_have_64_bits():
    with jax.enable_x64():
        check(swept, VALUES.astype("f8"), INDICES.astype("i8"), COUNTS.astype("i8"), rtol=1e-12)


def blocks(steps):
    for step in steps:
        yield from (
            [step] if isinstance(step, Block) else (b for r in step.regions for b in blocks(r))
        )


@pytest.mark.parametrize(
    ("function", "operation"),
    [(masked, "sqrt"), (scattered, "scatter"), (swept, "gather"), (backward, "scatter")],
)
def test_costly_operations_visit_only_the_items_in_use(function, operation, monkeypatch):
    seen, choose = [], assemble.choose_lanes
    monkeypatch.setattr(assemble, "choose_lanes", lambda *all: seen.extend(all[0]) or choose(*all))
    assemble.assemble(jax.make_jaxpr(function)(VALUES[0], INDICES[0], COUNTS[0]), 1, 16)
    found = [own for own in blocks(seen) if any(node.op == operation for node in own.nodes)]
    assert found and all(own.prefix for own in found)


@pytest.mark.parametrize("capacity", [20, 200])
def test_compaction_lists_the_flagged_entries_in_order(capacity):
    flags = VALUES[:, :101] > np.linspace(-9, 3, len(VALUES))[:, None]
    check(lambda own: compact(own, capacity), flags)
    for own in flags:
        found, wanted = compact(jnp.asarray(own), capacity), np.flatnonzero(own)
        assert found.sources[found.used].tolist() == wanted[:capacity].tolist()
        assert found.places[own].tolist() == list(range(len(wanted)))
        assert found.overflow == (len(wanted) > capacity)
