"""Mixed bodies poured into a bin, written once and then given to each engine."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

import diffphys as dp

DT, SIZE, FRICTION, WALL = 1 / 240, 0.1, 0.5, 0.1
PITCH = 1.5 * SIZE
_POINTS = np.random.default_rng(0).normal(size=(12, 3))
STONE = 0.6 * SIZE * _POINTS / np.linalg.norm(_POINTS, axis=1, keepdims=True)
STONE -= STONE[ConvexHull(STONE).vertices].mean(0)
SHAPES = [
    dp.Sphere(SIZE / 2),
    dp.Box((SIZE, 0.8 * SIZE, 0.6 * SIZE)),
    dp.Capsule(0.35 * SIZE, 0.6 * SIZE),
    dp.Cylinder(0.4 * SIZE, SIZE),
    dp.ConvexHull(STONE),
]


@dataclass(frozen=True)
class Heap:
    """The five shapes in turn, on a grid about twice as high as it is wide, at random angles."""

    count: int

    @property
    def across(self) -> int:
        return math.ceil((self.count / 2) ** (1 / 3))

    @property
    def width(self) -> float:
        """Between the walls."""
        return self.across * PITCH + 0.2 * SIZE

    @cached_property
    def bodies(self) -> list[dp.Body]:
        random = np.random.default_rng(0)
        z, y, x = np.unravel_index(np.arange(self.count), (self.count, self.across, self.across))
        places = PITCH * np.c_[x - (self.across - 1) / 2, y - (self.across - 1) / 2, z + 0.6]
        places += random.uniform(-0.04, 0.04, places.shape) * SIZE
        turns = Rotation.random(self.count, rng=random).as_quat(scalar_first=True)
        return [
            dp.Body(f"body{i}", SHAPES[i % 5], position=place, orientation=turn, friction=FRICTION)
            for i, (place, turn) in enumerate(zip(places, turns, strict=True))
        ]

    @cached_property
    def walls(self) -> list[dp.Body]:
        out, long, high = (self.width + WALL) / 2, self.width + 2 * WALL, 2.5 * self.width
        return [
            dp.Body(
                f"wall{i}", dp.Box(size), position=(x * out, y * out, high / 2), motion="static"
            )
            for i, (x, y) in enumerate([(1, 0), (-1, 0), (0, 1), (0, -1)])
            for size in [(WALL, long, high) if x else (long, WALL, high)]
        ]

    def for_diffphys(self, **settings: object) -> tuple[dp.State, dp.Params]:
        return dp.build(dp.Plane("floor"), self.bodies, self.walls, dt=DT, **settings)
