"""Neighbour lists, from a grid of cells that wraps around, so that space has no bounds.

The particles are sorted by cell. Cells that are stacked along the last axis are consecutive, so
three runs of particles in a plane, or nine in space, hold all candidates. Each run is tested a word
of 16 candidates at a time, and the words' set bits then become the list. Positions are rounded to
integers, which makes the lists symmetric. Nothing here has a gradient.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import any_world, remat, saved

GROUP, WORD = 4, 16
"""The slots of a list that one turn of a loop takes, and the candidates in a word."""
RADIUS_BITS, AXIS_BITS, LAYER_BITS = 6, 10, 2
"""The radius is 2^6 units, a packed coordinate wraps at 2^10, and the cells along the last axis are
2^2 times thinner than the radius."""
LAYERS = 1 << LAYER_BITS
Sums = TypeVar("Sums")
Slots = tuple[Array, ...]
"""`GROUP` arrays `(slots / GROUP, particles)`. An unused slot holds the particle itself."""


class Grid(NamedTuple):
    radius: float
    """The distance within which particles are listed, in m."""
    strides: tuple[int, ...]
    """What one cell along each axis but the last adds to a cell's number."""
    size: int
    """The number of cells, which is a power of two."""
    slots: int

    @classmethod
    def around(cls, extents: np.ndarray, radius: float, slots: int, particles: int) -> "Grid":
        """A grid in which a fluid of these extents can spread before its cells are shared."""
        *across, height = np.ceil(extents / radius) * [*[3] * (len(extents) - 1), 2 * LAYERS] + 3
        sides = np.array([height + 2 * LAYERS, *across])
        sides = np.ceil(sides * min(32 * particles / sides.prod(), 1) ** (1 / len(sides)))
        *strides, cells = np.cumprod(np.maximum(sides, [3 * LAYERS, *[3] * len(across)]), dtype=int)
        size = 1 << int(cells - 1).bit_length()
        return cls(radius, tuple(map(int, strides)), size, -(-slots // GROUP) * GROUP)


class Word(NamedTuple):
    """For each particle, the last word so far that had any neighbour."""

    bits: Array
    """A bit for each candidate that is a neighbour, below the number of the word."""
    first: Array
    """The place of its first candidate among the sorted particles."""


def find_neighbours(grid: Grid, position: Sequence[Array]) -> tuple[Slots, Array]:
    """The lists, and whether any had too little room. `position` has an array for each axis."""
    count = len(position[0])
    units = [
        jnp.floor((x - x[0]) * (2**RADIUS_BITS / grid.radius)).clip(-1e9, 1e9).astype(jnp.int32)
        for x in position
    ]
    cell = units[-1] >> RADIUS_BITS - LAYER_BITS
    for own, stride in zip(units, grid.strides, strict=False):
        cell += (own >> RADIUS_BITS) * stride
    cell &= grid.size - 1
    order = jnp.argsort(cell).astype(jnp.int32)[np.arange(count + WORD) % count]
    words, last, too_long = _test_candidates(grid, units, cell, order)
    slots, too_many = _list_bits(grid, words, last, order)
    return slots, too_long | too_many


def sum_over_neighbours(add: Callable[[Sums, Array], Sums], start: Sums, slots: Slots) -> Sums:
    """Fold `add(sums, neighbour)` over the slots. `neighbour` has an index for each particle."""

    @remat
    def add_group(sums: Sums, group: Slots) -> tuple[Sums, None]:
        for neighbour in group:
            sums = add(sums, neighbour)
        return sums, None

    return saved(jax.lax.scan(add_group, start, slots)[0])


def take(values: Array, index: Array) -> Array:
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _test_candidates(
    grid: Grid, units: list[Array], cell: Array, order: Array
) -> tuple[Word, Word, Array]:
    """The last word before each word, the last of all, and whether a run was too long."""
    count, spare = len(cell), 32 - AXIS_BITS
    before = jnp.cumsum(jnp.zeros(grid.size + 1, jnp.int32).at[cell + 1].add(1))
    before = jnp.concatenate([before, before[1 : 2 * LAYERS + 1] + count])
    fields = [(own & 2**AXIS_BITS - 1) << AXIS_BITS * axis for axis, own in enumerate(units)]
    packed = take(sum(fields[1:], fields[0]), order)
    per_run = grid.slots // 12

    def is_near(other: Array) -> Array:
        apart = [
            ((other >> AXIS_BITS * axis) - own << spare) >> spare for axis, own in enumerate(units)
        ]
        square = sum((own * own for own in apart[1:]), apart[0] * apart[0])
        return (square < 4**RADIUS_BITS) & (square > 0)

    def test_run(last: Word, run: tuple[Array, Array]) -> tuple[Word, tuple[Word, Array]]:
        lowest = cell + run[0] - LAYERS & grid.size - 1
        start, end = take(before, lowest), take(before, lowest + 2 * LAYERS + 1)

        def test_word(last: Word, number: Array) -> tuple[Word, Word]:
            first = start + WORD * number
            left = (end - first).clip(0, WORD)
            first = jnp.where(first < count, first, first - count).clip(0, count - 1)

            def tested() -> Word:
                hits = (
                    is_near(take(packed, first + k)).astype(jnp.int32) << k for k in range(WORD)
                )
                bits = sum(hits) & (1 << left) - 1
                own = bits | run[1] * per_run + number << WORD
                return Word(
                    jnp.where(bits > 0, own, last.bits), jnp.where(bits > 0, first, last.first)
                )

            return jax.lax.cond(any_world(left.max() > 0), tested, lambda: last), last

        last, words = jax.lax.scan(test_word, last, jnp.arange(per_run, dtype=jnp.int32))
        return last, (words, (end - start).max())

    runs = np.array([*itertools.product((-1, 0, 1), repeat=len(grid.strides))]) @ grid.strides
    numbered = jnp.array(runs, jnp.int32), jnp.arange(len(runs), dtype=jnp.int32)
    last, found = jax.lax.scan(test_run, Word(0 * cell, 0 * cell), numbered)
    words, longest = found
    return Word(*map(jnp.ravel, words)), last, longest.max() > WORD * per_run


def _list_bits(grid: Grid, words: Word, last: Word, order: Array) -> tuple[Slots, Array]:
    """Take the set bits one by one, from the last word back to the first."""
    count = len(last.bits)
    own, low_half = jnp.arange(count, dtype=jnp.int32), 2**WORD - 1

    def fill_group(word: Word, _: None) -> tuple[Word, Slots]:
        slots = []
        for _slot in range(GROUP):
            bits = word.bits & low_half
            lowest = bits & -bits
            exponent = jax.lax.bitcast_convert_type(lowest.astype(jnp.float32), jnp.int32) >> 23
            place = word.first + jnp.maximum(exponent - 127, 0)
            slots.append(jnp.where(bits > 0, take(order, place), own))
            earlier = Word(*(take(table, (word.bits >> WORD) * count + own) for table in words))
            spent = (bits == lowest) & (bits > 0)
            word = Word(
                jnp.where(spent, earlier.bits, word.bits - lowest),
                jnp.where(spent, earlier.first, word.first),
            )
        return word, tuple(slots)

    left, slots = jax.lax.scan(fill_group, last, length=grid.slots // GROUP)
    return slots, (left.bits & low_half).max() > 0
