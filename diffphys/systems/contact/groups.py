"""Splitting the static pairs into groups, each of which is a stage of its own.

Newton's method needs no colours. Pairs with planes are cheaper without the others, and of many
pairs between jointed bodies, only the nearest are solved and stored.
"""

from typing import NamedTuple

import numpy as np

from diffphys.systems.contact.near_pairs import common_routine, slot_count
from diffphys.systems.contact.static_pairs import PairLayout, color_pairs


class PairGroup(NamedTuple):
    layout: PairLayout
    rows: np.ndarray
    """The slot that each of its pairs has among all static pairs."""
    only_near: bool

    @property
    def slots(self) -> int:
        return slot_count(self.layout.pairs) if self.only_near else len(self.rows)


def stored_rows(groups: list[PairGroup]) -> list[np.ndarray]:
    """The rows that each group has in the state. With near pairs, it has no others."""
    if not any(group.only_near for group in groups):
        return [group.rows for group in groups]
    ends = np.cumsum([group.slots for group in groups])
    return np.split(np.arange(ends[-1]), ends[:-1])


def split_pairs(whole: PairLayout, first_plane: int, jointed: frozenset[int]) -> list[PairGroup]:
    """`jointed` has the bodies that have joints."""
    rows: list[int] = np.flatnonzero(whole.used).tolist()
    # Rolling on a rim is predicted from all the contacts of a body, so they stay in one group.
    rolls = not jointed and any(s.kind == "cylinder" for row in rows for s in whole.pairs[row])
    on_planes = [row for row in rows if whole.pairs[row][1].kind == "plane" and not rolls]
    many = [row for row in rows if all(s.dynamic and s.body in jointed for s in whole.pairs[row])]
    pairs = [whole.pairs[row] for row in many]
    if len(many) < 2 * slot_count(pairs) or common_routine(pairs).points > whole.shape[1]:
        many = []
    others = sorted(set(rows) - {*on_planes, *many})

    def group(own: list[int], only_near: bool) -> PairGroup:
        own = sorted(own, key=lambda row: whole.source[row])
        layout = color_pairs([whole.pairs[row] for row in own], first_plane, coloured=False)
        return PairGroup(layout, np.array(own), only_near)

    each = (on_planes, False), (others, False), (many, True)
    return [group(own, only_near) for own, only_near in each if own]
