"""One world, built from MuJoCo's reading of the scene. It has no armature and no joint springs."""

import mujoco
import numpy as np
import pybullet as bullet
from scenes import DT, STEPS, Scene

from engines import Run

KINDS = {0: bullet.GEOM_PLANE, 2: bullet.GEOM_SPHERE, 3: bullet.GEOM_CAPSULE, 6: bullet.GEOM_BOX}
UNTURNED = (0, 0, 0, 1)


def prepare(name: str, scene: Scene, variant: str, worlds: int, gradient: bool) -> Run:
    bullet.connect(bullet.DIRECT)
    bullet.setGravity(0, 0, -9.81)
    bullet.setTimeStep(DT)
    model = mujoco.MjModel.from_xml_string(scene.xml)
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    if (model.geom_type == 0).any():
        floor = bullet.createMultiBody(0, bullet.createCollisionShape(bullet.GEOM_PLANE))
        bullet.changeDynamics(floor, -1, lateralFriction=1.0)
    places = {}
    for root in np.flatnonzero(model.body_parentid == 0)[1:]:
        places |= _tree(model, data, root)
    if model.jnt_type[0] == 0:
        bullet.resetBaseVelocity(places[1][0], *scene.starts(1).reshape(2, 3).tolist())
    start = bullet.saveState()
    row = model.body(scene.watched).id

    def run() -> np.ndarray:
        bullet.restoreState(start)
        for _ in range(STEPS):
            bullet.stepSimulation()
        tree, link = places[row]
        at, turn = (
            bullet.getLinkState(tree, link)[:2]
            if link >= 0
            else bullet.getBasePositionAndOrientation(tree)
        )
        inertial = bullet.invertTransform(*_inertial(model, data, row, data.xpos[row]))
        return np.array(bullet.multiplyTransforms(at, turn, *inertial)[0])

    return run


def _tree(model: mujoco.MjModel, data: mujoco.MjData, root: int) -> dict[int, tuple[int, int]]:
    """Every link has the world's axes at the start, and its origin at its joint."""
    floats = model.jnt_type[model.body_jntadr[root]] == 0
    origins = [data.xpos[root] if floats else np.zeros(3)]
    last = {root if floats else 0: 0}
    links, hinges = [], {}
    for body in np.flatnonzero(model.body_rootid == root)[int(floats) :]:
        parent = last[model.body_parentid[body]]
        joints = (model.body_jntadr[body] + np.arange(model.body_jntnum[body])).tolist() or [None]
        for joint in joints:
            origin = data.xpos[body] if joint is None else data.xanchor[joint]
            own = (
                _link(model, data, body, origin)
                if joint == joints[-1]
                else (0, -1, (0, 0, 0), UNTURNED)
            )
            kind, axis = bullet.JOINT_FIXED, (1, 0, 0)
            if joint is not None:
                kind, axis, hinges[len(links)] = bullet.JOINT_REVOLUTE, data.xaxis[joint], joint
            links.append((*own, origin - origins[parent], UNTURNED, parent, kind, axis, -1))
            origins.append(origin)
            parent = last[body] = len(links)
    fields = (
        "Masses CollisionShapeIndices InertialFramePositions InertialFrameOrientations Positions "
        "Orientations ParentIndices JointTypes JointAxis VisualShapeIndices"
    )
    columns = zip(fields.split(), zip(*links, strict=True), strict=False)
    mass, shape, *inertial = _link(model, data, root, origins[0]) if floats else (0, -1)
    tree = bullet.createMultiBody(
        mass, shape, -1, origins[0], UNTURNED, *inertial, **{f"link{f}": c for f, c in columns}
    )
    places = {body: (tree, link - 1) for body, link in last.items() if body}
    for body, (_, link) in places.items():
        friction = model.geom_friction[model.body_geomadr[body], 0]
        inertia = {"localInertiaDiagonal": model.body_inertia[body]}
        bullet.changeDynamics(tree, link, lateralFriction=friction, **inertia)
    bullet.changeDynamics(tree, -1, linearDamping=0, angularDamping=0)
    for link, joint in hinges.items():
        bullet.setJointMotorControl2(tree, link, bullet.VELOCITY_CONTROL, force=0)
        if model.jnt_limited[joint]:
            low, high = model.jnt_range[joint]
            bullet.changeDynamics(tree, link, jointLowerLimit=low, jointUpperLimit=high)
    return places


def _link(model: mujoco.MjModel, data: mujoco.MjData, body: int, origin: np.ndarray) -> tuple:
    geoms = np.flatnonzero(model.geom_bodyid == body)
    sizes = model.geom_size[geoms]
    shape = bullet.createCollisionShapeArray(
        [KINDS[kind] for kind in model.geom_type[geoms]],
        radii=sizes[:, 0].tolist(),
        halfExtents=sizes.tolist(),
        lengths=(2 * sizes[:, 1]).tolist(),
        collisionFramePositions=(data.geom_xpos[geoms] - origin).tolist(),
        collisionFrameOrientations=[_turn(data.geom_xmat[geom]) for geom in geoms],
    )
    return model.body_mass[body], shape, *_inertial(model, data, body, origin)


def _inertial(model: mujoco.MjModel, data: mujoco.MjData, body: int, origin: np.ndarray) -> tuple:
    return (data.xipos[body] - origin).tolist(), _turn(data.ximat[body])


def _turn(matrix: np.ndarray) -> list[float]:
    quaternion = np.zeros(4)
    mujoco.mju_mat2Quat(quaternion, matrix)
    return np.roll(quaternion, -1).tolist()
