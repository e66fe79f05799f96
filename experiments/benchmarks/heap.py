"""Mixed bodies poured into a bin, written once and then given to each engine."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scenes import listed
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

    def for_diffphys(self) -> tuple[dp.State, dp.Params]:
        return dp.build(dp.Plane("floor"), self.bodies, self.walls, dt=DT)

    def for_mujoco(self) -> str:
        def geom(shape: object) -> str:
            if isinstance(shape, dp.ConvexHull):
                return '<geom type="mesh" mesh="stone"/>'
            return f'<geom type="{shape.kind}" size="{listed(_halves(shape))}"/>'

        bodies = "".join(
            f'<body pos="{listed(body.position)}" quat="{listed(body.orientation)}">'
            f"{'<freejoint/>' * (body.motion == 'dynamic')}{geom(body.shape)}</body>"
            for body in self.bodies + self.walls
        )
        return (
            f'<mujoco><size memory="1G"/><option timestep="{DT}" solver="CG" jacobian="sparse"/>'
            f'<asset><mesh name="stone" vertex="{listed(STONE.ravel())}"/></asset>'
            f'<default><geom friction="{FRICTION}"/></default>'
            f'<worldbody><geom type="plane" size="0 0 1"/>{bodies}</worldbody></mujoco>'
        )

    def in_pybullet(self, bullet: Any) -> list[int]:
        """Add it to a connected client, and return the dynamic bodies."""
        bullet.setGravity(0, 0, -9.81)
        bullet.setTimeStep(DT)
        made = [bullet.createMultiBody(0, bullet.createCollisionShape(bullet.GEOM_PLANE))]
        for body in self.bodies + self.walls:
            shape, mass = body.shape, 0.5 * (body.motion == "dynamic")
            if isinstance(shape, dp.ConvexHull):
                own = bullet.createCollisionShape(bullet.GEOM_MESH, vertices=STONE.tolist())
            elif isinstance(shape, dp.Box):
                own = bullet.createCollisionShape(bullet.GEOM_BOX, halfExtents=_halves(shape))
            else:
                kind = getattr(bullet, f"GEOM_{shape.kind.upper()}")
                height = getattr(shape, "length", 1)
                own = bullet.createCollisionShape(kind, radius=shape.radius, height=height)
            turn = np.roll(body.orientation, -1)
            made.append(
                bullet.createMultiBody(
                    mass, own, -1, body.position, turn, useMaximalCoordinates=True
                )
            )
        for number in made:  # it multiplies the frictions of two sides
            bullet.changeDynamics(number, -1, lateralFriction=math.sqrt(FRICTION))
        return made[1 : self.count + 1]


def _halves(shape: Any) -> list[float]:
    if isinstance(shape, dp.Box):
        return [edge / 2 for edge in shape.size]
    return [shape.radius, *([shape.length / 2] if hasattr(shape, "length") else [])]
