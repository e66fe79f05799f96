"""The benchmark scenes, each written once and then given to both engines."""

from dataclasses import dataclass
from itertools import combinations, pairwise, product
from pathlib import Path
from typing import Any

import numpy as np

import diffphys as dp

DT = 1 / 240


@dataclass(frozen=True)
class Pile:
    """Like bodies. Each collides with the one before it, and the first with the floor."""

    shape: dp.Sphere | dp.Box
    mass: float
    friction: float
    positions: np.ndarray
    worlds: int
    velocity: tuple[float, float, float] = (0, 0, 0)
    spin: float = 0.0
    """The standard deviation of the first body's spin about each axis, over the worlds."""
    integrators = ("Euler",)
    record = None

    @property
    def names(self) -> list[str]:
        return [f"body{i}" for i in range(len(self.positions))]

    @property
    def apart(self) -> list[tuple[str, str]]:
        order = list(enumerate(["world", *self.names]))
        return [(a, b) for (i, a), (j, b) in combinations(order, 2) if j - i > 1]

    def spins(self) -> np.ndarray:
        return np.random.default_rng(0).normal(0, self.spin, (self.worlds, 3))

    def vary(self) -> dict[str, np.ndarray]:
        return {"body0.angular_velocity": self.spins()}

    def start_mujoco(self, data: Any, world: int) -> None:
        data.qvel[:6] = *self.velocity, *self.spins()[world]

    def for_diffphys(self) -> tuple[dp.State, dp.Params]:
        like = {"mass": self.mass, "friction": self.friction, "velocity": self.velocity}
        places = zip(self.names, self.positions, strict=True)
        return dp.build(
            dp.Plane("floor"),
            [dp.Body(name, self.shape, position=position, **like) for name, position in places],
            [dp.Pair(a.replace("world", "floor"), b, enabled=False) for a, b in self.apart],
            dt=DT,
        )

    def for_mujoco(self, integrator: str) -> str:
        if isinstance(self.shape, dp.Sphere):
            geom = f'type="sphere" size="{self.shape.radius}"'
        else:
            geom = f'type="box" size="{listed(np.divide(self.shape.size, 2))}"'
        bodies = "".join(
            f'<body name="{name}" pos="{listed(position)}"><freejoint/>'
            f'<geom {geom} mass="{self.mass}"/></body>'
            for name, position in zip(self.names, self.positions, strict=True)
        )
        excluded = "".join(f'<exclude body1="{a}" body2="{b}"/>' for a, b in self.apart)
        return (
            f'<mujoco><option timestep="{DT}" integrator="{integrator}"/>'
            f'<default><geom friction="{self.friction}"/></default>'
            f'<worldbody><geom type="plane" size="0 0 1"/>{bodies}</worldbody>'
            f"<contact>{excluded}</contact></mujoco>"
        )


@dataclass(frozen=True)
class Chain:
    """Hinged capsules of 0.2 m and 1 kg, released level, without contact."""

    links: int
    worlds: int = 1024
    integrators = ("RK4", "Euler")

    @property
    def names(self) -> list[str]:
        return [f"body{i}" for i in range(self.links)]

    @property
    def record(self) -> list[str]:
        return [f"hinge{i}.{field}" for i in range(self.links) for field in ("angle", "angle_rate")]

    def vary(self) -> dict[str, np.ndarray]:
        return {f"{self.names[-1]}.velocity": np.zeros((self.worlds, 3))}

    def start_mujoco(self, data: Any, world: int) -> None:
        """It starts at rest."""

    def for_diffphys(self) -> tuple[dp.State, dp.Params]:
        shape, level = dp.Capsule(0.02, 0.2), (1, 0, 1, 0)
        return dp.build(
            [
                dp.Body(name, shape, mass=1.0, position=(0.1 + 0.2 * i, 0, 0), orientation=level)
                for i, name in enumerate(self.names)
            ],
            [
                dp.Hinge(f"hinge{i}", a, b, anchor=(0.2 * i, 0, 0), axis=(0, 1, 0))
                for i, (a, b) in enumerate(pairwise(["world", *self.names]))
            ],
            [dp.Pair(a, b, enabled=False) for a, b in combinations(self.names, 2)],
            dt=DT,
        )

    def for_mujoco(self, integrator: str) -> str:
        links = "".join(
            f'<body name="{name}" pos="{0.2 if i else 0.1} 0 0">'
            '<joint pos="-0.1 0 0" axis="0 1 0"/>'
            '<geom type="capsule" size="0.02" fromto="-0.1 0 0 0.1 0 0" mass="1"/>'
            for i, name in enumerate(self.names)
        )
        return (
            f'<mujoco><option timestep="{DT}" integrator="{integrator}">'
            '<flag contact="disable"/></option>'
            f"<worldbody>{links}{'</body>' * self.links}</worldbody></mujoco>"
        )


@dataclass(frozen=True)
class Car:
    """configs/car.toml pulls away in a turn. MuJoCo's has its mass, springs and wheels, which are
    spheres on sliders and hinges, with a motor for each front wheel and a servo for its steering.
    """

    worlds: int = 1024
    integrators = ("implicitfast",)
    names = ("car",)
    record = None

    def vary(self) -> dict[str, np.ndarray]:
        return {
            "car.throttle": np.full(self.worlds, 0.5),
            "car.steering": np.full(self.worlds, 0.2),
        }

    def start_mujoco(self, data: Any, world: int) -> None:
        """It starts at rest."""

    def for_diffphys(self) -> tuple[dp.State, dp.Params]:
        return dp.load(Path(__file__).parents[2] / "configs" / "car.toml", dt=DT)

    def for_mujoco(self, integrator: str) -> str:
        wheels = drives = ""
        for i, (x, y) in enumerate(product((1.3, -1.3), (0.78, -0.78))):
            pivot = '<joint axis="0 0 1" stiffness="2e4" springref="7" damping="300"/>' * (x > 0)
            wheels += (
                f'<body pos="{x} {y} -0.26"><joint type="slide" axis="0 0 1" springref="-0.09" '
                f'stiffness="{35e3 if x > 0 else 30e3}" damping="2500"/>{pivot}'
                f'<joint name="spin{i}" axis="0 1 0"/><geom size="0.31" mass="25"/></body>'
            )
            drives += f'<general joint="spin{i}" biastype="affine" biasprm="400"/>' * (x > 0)
        return (
            f'<mujoco><option timestep="{DT}" integrator="{integrator}"/><worldbody>'
            '<geom type="plane" size="0 0 1"/><body pos="0 0 0.57"><freejoint/>'
            '<inertial pos="0.1 0 -0.05" mass="1200" diaginertia="450 1800 2000"/>'
            f'<geom type="box" size="2.05 0.75 0.275"/>{wheels}</body></worldbody>'
            f"<actuator>{drives}</actuator></mujoco>"
        )


def listed(numbers: np.ndarray) -> str:
    return " ".join(map(str, numbers))


_TOWER = np.c_[np.random.default_rng(0).uniform(-0.002, 0.002, (10, 2)), 0.1 + 0.2 * np.arange(10)]
Scene = Pile | Chain | Car
SCENES: dict[str, Scene] = {
    "ball": Pile(dp.Sphere(0.1), 1.0, 0.5, np.array([[0, 0, 1]]), 1024, (1, 0, 0)),
    "cube": Pile(dp.Box((0.1, 0.1, 0.1)), 0.37, 0.35, np.array([[0, 0, 0.3]]), 1024, (1, 0, 0), 5),
    "stack10": Pile(dp.Box((0.2, 0.2, 0.2)), 1.0, 0.5, _TOWER, 256),
    "chain10": Chain(10),
    "car": Car(),
}
