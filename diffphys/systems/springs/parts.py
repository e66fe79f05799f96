"""The `Spring` part."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from diffphys.rigid.parts import Connection
from diffphys.scene.schema import DAMPING, STIFFNESS, ZERO, Numbers, ruled, vector


@dataclass(frozen=True)
class Spring(Connection):
    """A damped spring between a point on each of two bodies, either of which may be "world".

    Each anchor is in its body's frame. `rest_length` is the length at the start if left out.
    """

    kind = "spring"
    _: KW_ONLY
    anchor_a: Any = ruled(vector("m"), ZERO)
    """Its end in a's frame, in m."""
    anchor_b: Any = ruled(vector("m"), ZERO)
    """Its end in b's frame, in m."""
    stiffness: float = ruled(STIFFNESS, 100.0)
    """In N/m."""
    damping: float = ruled(DAMPING, 0.0)
    """Along the spring, in N s/m."""
    rest_length: float | None = ruled(Numbers("m", low=0), None)
    """In m. By default the length at the start."""


class SpringEnds(NamedTuple):
    """The names of a spring and of its two bodies."""

    name: str
    a: str
    b: str
