"""MuJoCo, as an independent reading of robots' files."""

import re
from dataclasses import replace

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

import diffphys as dp

FREE, BALL = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_BALL)


def smooth_model(path):
    """Without meshes, contact or limits, and with RK4 at a small step."""
    if path.suffix == ".urdf":
        text = re.sub(
            r"<visual.*?</visual>|<collision.*?</collision>", "", path.read_text(), flags=re.S
        )
        model = mujoco.MjModel.from_xml_string(text)
    else:
        model = mujoco.MjModel.from_xml_path(str(path))
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT) | int(
        mujoco.mjtDisableBit.mjDSBL_LIMIT
    )
    model.opt.integrator, model.opt.timestep = mujoco.mjtIntegrator.mjINT_RK4, 1 / 4800
    return model


def smooth_scene(path, **settings):
    """Without contact or limits."""

    def loose(part):
        if isinstance(part, dp.Hinge | dp.Slider | dp.Tendon):
            return replace(part, lower=None, upper=None)
        return replace(part, mask=0) if isinstance(part, dp.Body) else part

    parts = dp.Robot(path, skip_missing_meshes=True).parts()
    return dp.build([loose(part) for part in parts if not isinstance(part, dp.Pair)], **settings)


def coordinates(model, state):
    """Our name for each of MuJoCo's joints that has one axis, with its places in qpos and qvel."""
    for joint in map(model.joint, range(model.njnt)):
        if int(joint.type[0]) not in (FREE, BALL):
            names = [
                f"{joint.name}{end}.{field}"
                for end in ("", "_joint")
                for field in ("angle", "offset")
            ]
            yield next(name for name in names if name in state), joint.qposadr[0], joint.dofadr[0]


def moving_bodies(model):
    return [
        (i, model.body(i).name or f"body{i}") for i in range(model.nbody) if model.body_weldid[i]
    ]


def inertia(model, body):
    turn = np.zeros(9)
    mujoco.mju_quat2Mat(turn, model.body_iquat[body])
    return turn.reshape(3, 3) * model.body_inertia[body] @ turn.reshape(3, 3).T


def to_mujoco_velocities(model, data):
    """The matrix that takes a generalised velocity of ours to MuJoCo's, at the pose in `data`.

    MuJoCo has a ball joint's or a free body's angular velocity in the body's own axes.
    """
    first = 0
    matrix = np.zeros((model.nv, model.nv))
    for row in np.argsort(model.jnt_type != FREE, kind="stable"):
        dof, place, kind = model.jnt_dofadr[row], model.jnt_qposadr[row], model.jnt_type[row]
        block = np.eye({FREE: 6, BALL: 3}.get(kind, 1))
        if len(block) > 1:
            quaternion = data.qpos[place + len(block) - 3 :][:4]
            block[-3:, -3:] = Rotation.from_quat(quaternion, scalar_first=True).as_matrix().T
        matrix[dof : dof + len(block), first : first + len(block)] = block
        first += len(block)
    return matrix


def positions_of(model, data):
    """MuJoCo's qpos as our generalised positions, in which a ball joint has a rotation vector."""
    pieces = []
    for row in np.argsort(model.jnt_type != FREE, kind="stable"):
        own = data.qpos[model.jnt_qposadr[row] :][: {FREE: 7, BALL: 4}.get(model.jnt_type[row], 1)]
        pieces.append(
            Rotation.from_quat(own, scalar_first=True).as_rotvec() if len(own) == 4 else own
        )
    return np.concatenate(pieces)


def moving_at_random(model, state, params, spread=0.3):
    """MuJoCo's data and our state at one random pose and velocity, and the matrix between them."""
    random, data, space = np.random.default_rng(0), mujoco.MjData(model), dp.JointSpace(params)
    mujoco.mj_integratePos(model, data.qpos, random.normal(0, spread, model.nv), 1.0)
    velocity, matrix = random.normal(0, 1.0, model.nv), to_mujoco_velocities(model, data)
    data.qvel[:] = matrix @ velocity
    mujoco.mj_forward(model, data)
    return data, space.set(state, positions_of(model, data), velocity), matrix
