"""The benchmark scenes, each written once as MJCF, with what counts as right after 1 s."""

from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

DT, STEPS = 1 / 240, 240


class Scene(NamedTuple):
    xml: str
    worlds: int
    watched: str
    """The body whose last position, in the first world, tells the accuracy."""
    right: Callable[[], tuple[float, float, float]]
    """That position, or NaN if the engines differ in their models."""
    forward: float = 0.0
    """The speed of the first body along x."""
    spin: float = 0.0
    """The standard deviation of its spin about each axis, over the worlds but the first."""
    leaner: dict[str, int] | None = None
    """Settings of diffphys that are timed beside its defaults."""

    def starts(self, worlds: int) -> np.ndarray:
        """`(worlds, 6)`: the velocity and the spin of the first body, if that is free."""
        spins = np.random.default_rng(0).normal(0, self.spin, (worlds, 3))
        return np.c_[
            np.tile((self.forward, 0, 0), (worlds, 1)), spins * (np.arange(worlds) > 0)[:, None]
        ]


def listed(numbers: Any) -> str:
    return " ".join(map(str, numbers))


def _model(bodies: str, more: str = "") -> str:
    return f'<mujoco><option timestep="{DT}"/><worldbody>{bodies}</worldbody>{more}</mujoco>'


def _pile(geom: str, friction: float, positions: Any) -> str:
    """Like bodies. Each collides with the one before it, and the first with the floor."""
    bodies = "".join(
        f'<body name="body{i}" pos="{listed(position)}"><freejoint/><geom {geom} '
        f'friction="{friction}" contype="{2 << i}" conaffinity="{1 << i}"/></body>'
        for i, position in enumerate(positions)
    )
    return _model(
        f'<geom type="plane" size="9 9 1" friction="{friction}" conaffinity="0"/>{bodies}'
    )


def _chain(links: int) -> str:
    bodies = "".join(
        f'<body name="body{i}" pos="{0.2 if i else 0.1} 0 0">'
        f'<joint name="hinge{i}" pos="-0.1 0 0" axis="0 1 0"/><geom type="capsule" size="0.02" '
        'fromto="-0.1 0 0 0.1 0 0" mass="1" contype="0" conaffinity="0"/>'
        for i in range(links)
    )
    return _model(bodies + "</body>" * links)


def _humanoid(file: Path) -> str:
    """Limp. Every shape meets the floor, and none another."""
    root = ElementTree.parse(file).getroot()
    for geom in root.iter("geom"):
        geom.attrib |= {"contype": "1", "conaffinity": str(int(geom.get("type") == "plane"))}
    root.findall("option")[0].set("timestep", str(DT))
    return ElementTree.tostring(root, "unicode")


def _car() -> str:
    """configs/car.toml pulls away in a turn. MuJoCo's has its mass, springs and wheels, which are
    spheres on sliders and hinges, with a motor for each front wheel and a servo for its steering.
    """
    wheels = drives = ""
    for i, (x, y) in enumerate(product((1.3, -1.3), (0.78, -0.78))):
        pivot = '<joint axis="0 0 1" stiffness="2e4" springref="7" damping="300"/>' * (x > 0)
        wheels += (
            f'<body pos="{x} {y} -0.26"><joint type="slide" axis="0 0 1" springref="-0.09" '
            f'stiffness="{35e3 if x > 0 else 30e3}" damping="2500"/>{pivot}'
            f'<joint name="spin{i}" axis="0 1 0"/><geom size="0.31" mass="25"/></body>'
        )
        drives += f'<general joint="spin{i}" biastype="affine" biasprm="400"/>' * (x > 0)
    return _model(
        '<geom type="plane" size="0 0 1"/><body name="car" pos="0 0 0.57"><freejoint/>'
        '<inertial pos="0.1 0 -0.05" mass="1200" diaginertia="450 1800 2000"/>'
        f'<geom type="box" size="2.05 0.75 0.275"/>{wheels}</body>',
        f"<actuator>{drives}</actuator>",
    )


def _finely(xml: str, body: str) -> tuple[float, float, float]:
    """By MuJoCo's RK4 at a twentieth of the step, with stiff contacts and limits."""
    import mujoco

    model = mujoco.MjModel.from_xml_string(xml)
    model.opt.integrator = mujoco.mjtIntegrator.mjINT_RK4
    model.opt.timestep = DT / 20
    model.opt.cone, model.opt.iterations = mujoco.mjtCone.mjCONE_ELLIPTIC, 100
    model.geom_solref[:, 0] = model.jnt_solref[:, 0] = DT / 4
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 20 * STEPS)
    mujoco.mj_kinematics(model, data)
    return tuple(data.body(body).xpos)


def scenes(humanoid: Path | None) -> dict[str, Scene]:
    fall, chain = np.sqrt(2 * 0.9 / 9.81), _chain(10)
    tower = np.c_[np.random.default_rng(0).uniform(-2e-3, 2e-3, (10, 2)), 0.1 + 0.2 * np.arange(10)]
    ball = _pile('size="0.1" mass="1"', 0.5, [(0, 0, 1)])
    cube = _pile('type="box" size="0.05 0.05 0.05" mass="0.37"', 0.35, [(0, 0, 0.3)])
    stack = _pile('type="box" size="0.1 0.1 0.1" mass="1"', 0.5, tower)
    lean = {"substeps": 1}
    found = {
        "ball": Scene(ball, 1024, "body0", lambda: (fall + (1 - fall) * 5 / 7, 0, 0.1), 1.0),
        "cube": Scene(cube, 1024, "body0", lambda: (_cube_slide(), 0, 0.05), 1.0, 5.0),
        "chain10": Scene(chain, 1024, "body9", lambda: _finely(chain, "body9")),
        "stack10": Scene(stack, 256, "body9", lambda: tuple(tower[-1]), leaner={"substeps": 2}),
        "car": Scene(_car(), 1024, "car", lambda: (np.nan,) * 3),
    }
    if humanoid:
        xml = _humanoid(humanoid)
        found["humanoid"] = Scene(xml, 128, "torso", lambda: _finely(xml, "torso"), 0, 0.5, lean)
    return found


def _cube_slide() -> float:
    """A flat cube lands without a bounce, which takes some of its speed, and then slides."""
    fall = np.sqrt(2 * 0.25 / 9.81)
    return fall + (1 - 0.35 * 9.81 * fall) ** 2 / (2 * 0.35 * 9.81)
