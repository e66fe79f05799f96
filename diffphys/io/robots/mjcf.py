"""Reading MJCF, MuJoCo's XML format, by translating what MuJoCo's compiler makes of it."""

from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from diffphys.io.robots.mesh_search import MeshSearch
from diffphys.io.robots.mjcf_actuators import TRN, UNLIMITED, Driven, Values, read_actuators
from diffphys.io.robots.mjcf_compile import codes, compile_mjcf, frame_of, is_disabled, name_of
from diffphys.io.robots.mjcf_geoms import GEOM, read_geoms
from diffphys.math.scipy_rotation import as_rotation
from diffphys.presets.robot.description import (
    Attachment,
    Inertial,
    Loop,
    Mimic,
    RobotJoint,
    RobotKeyframe,
    RobotLink,
    RobotModel,
    make_transform,
)

JOINT, EQUALITY, WRAP = map(codes, (mujoco.mjtJoint, mujoco.mjtEq, mujoco.mjtWrap))
JOINT_KINDS = {
    JOINT.HINGE: "hinge",
    JOINT.SLIDE: "slider",
    JOINT.BALL: "point_joint",
}


def read_mjcf(path: Path, text: str, meshes: MeshSearch) -> RobotModel:
    compiled = compile_mjcf(path, text, meshes)
    model, options = compiled.model, compiled.model.opt
    robot = RobotModel(
        gravity=options.gravity * (not is_disabled(model, "gravity")),
        timestep=options.timestep,
        merge_fixed=compiled.fuses_static,
        self_collision=True,
        contact_enabled=not is_disabled(model, "contact", "constraint"),
        parents_collide=is_disabled(model, "filterparent"),
        fixed_parents_collide=True,
    )
    if options.density or options.viscosity:
        robot.medium = {
            "density": options.density,
            "viscosity": options.viscosity,
            "wind": options.wind.copy(),
        }
    reader = _ModelReader(model, robot)
    read_geoms(compiled, reader.links, robot)
    for number, of_actuators in enumerate(read_actuators(model, reader.driven, robot)):
        name = name_of(model, "key", number, f"key{number}")
        robot.keyframes.append(RobotKeyframe(name, reader.keyframe(number) | of_actuators))
    if model.nflex:
        robot.drop("A flex", "nothing ties its vertices together, and it does not collide")
    if (model.body_plugin >= 0).any():
        robot.drop("The plugin of a body", "its forces, such as a cable's elasticity, are left out")
    return robot


class _ModelReader:
    """Adds the links, joints, sites, tendons and equalities of an `MjModel` to a robot."""

    def __init__(self, model: Any, robot: RobotModel) -> None:
        self.model, self.robot = model, robot
        self.links: list[str | None] = [
            None,
            *(name_of(model, "body", row, f"body{row}") for row in range(1, model.nbody)),
        ]
        self.joints: dict[int, RobotJoint] = {}
        self.driven: dict[tuple[str, int], Driven] = {}
        robot.links += map(self._link, range(1, model.nbody))
        robot.sites += map(self._site, range(model.nsite))
        robot.tendons += map(self._tendon, range(model.ntendon))
        if not is_disabled(model, "equality", "constraint"):
            for row in range(model.neq):
                self._add_equality(row)

    def keyframe(self, number: int) -> Values:
        model, values = self.model, Values()
        for row in range(model.njnt):
            position = model.key_qpos[number, model.jnt_qposadr[row] :].copy()
            rate = model.key_qvel[number, model.jnt_dofadr[row] :].copy()
            if (joint := self.joints.get(row)) is None:
                spin = as_rotation(position[3:7]).apply(rate[3:6])
                own = {
                    "position": position[:3],
                    "orientation": position[3:7],
                    "velocity": rate[:3],
                    "angular_velocity": spin,
                }
                values |= {
                    ("link", str(self.links[model.jnt_bodyid[row]]), field): value
                    for field, value in own.items()
                }
                continue
            field, both = "offset" if joint.kind == "slider" else "angle", (position[0], rate[0])
            if joint.kind == "point_joint":
                rotation = as_rotation(position[:4])
                both = rotation.as_rotvec(), rotation.apply(rate[:3])
            values |= {
                ("joint", joint.name, field + end): value
                for end, value in zip(("", "_rate"), both, strict=True)
            }
        return values

    def _link(self, body: int) -> RobotLink:
        model, name = self.model, str(self.links[body])
        mass = Inertial(model.body_mass[body], np.zeros(3), np.diag(model.body_inertia[body]))
        link = RobotLink(
            name,
            self.links[model.body_parentid[body]],
            frame_of(model.body_pos[body], model.body_quat[body]),
            mass.transformed(frame_of(model.body_ipos[body], model.body_iquat[body])),
            [],
        )
        if model.body_gravcomp[body]:
            link.fields["gravity_compensation"] = model.body_gravcomp[body]
        for row in np.flatnonzero(model.jnt_bodyid == body).tolist():
            self._add_joint(row, link)
        return link

    def _add_joint(self, row: int, link: RobotLink) -> None:
        model, robot = self.model, self.robot
        name = name_of(model, "joint", row, f"{link.name}_joint{len(link.axes) or ''}")
        dof, place = model.jnt_dofadr[row], model.jnt_qposadr[row]
        fields = self._passive(name, "joint", row, dof)
        if (kind := JOINT_KINDS.get(model.jnt_type[row])) is None:
            link.floating = True
            for field in fields:
                robot.drop(f'The {field} of the free joint of "{link.name}"', "that body has none")
            return
        limits = self._limits(model.jnt_limited[row], model.jnt_range[row])
        if kind == "point_joint" and limits:
            robot.drop(f'The range of the ball joint "{name}"', "it turns freely")
        if kind != "point_joint":
            fields |= limits | ({"rest": model.qpos_spring[place]} if "stiffness" in fields else {})
            efforts = model.jnt_actfrcrange[row] if model.jnt_actfrclimited[row] else UNLIMITED
            self.driven["joint", row] = Driven("joint", name, fields, efforts)
        reference = 0.0 if kind == "point_joint" else model.qpos0[place]
        self.joints[row] = RobotJoint(
            name, kind, model.jnt_pos[row].copy(), model.jnt_axis[row].copy(), fields, reference
        )
        link.axes.append(self.joints[row])

    def _passive(self, name: str, kind: str, row: int, dof: int) -> dict[str, Any]:
        """The damping, armature, friction and stiffness of a joint or a tendon."""
        model = self.model
        of_dofs, own = ("dof", "jnt") if kind == "joint" else ("tendon", "tendon")
        kinds = [TRN.JOINT, TRN.JOINTINPARENT] if kind == "joint" else [TRN.TENDON]
        drives = np.isin(model.actuator_trntype, kinds) & (model.actuator_trnid[:, 0] == row)
        reflected = drives * model.actuator_gear[:, 0] ** 2
        values = {
            "damping": (
                getattr(model, f"{of_dofs}_damping")[dof] + reflected @ model.actuator_damping
            )
            * (not is_disabled(model, "damper")),
            "armature": getattr(model, f"{of_dofs}_armature")[dof]
            + reflected @ model.actuator_armature,
            "friction": getattr(model, f"{of_dofs}_frictionloss")[dof]
            * (not is_disabled(model, "frictionloss", "constraint")),
            "stiffness": getattr(model, f"{own}_stiffness")[row]
            * (not is_disabled(model, "spring")),
        }
        if (
            getattr(model, f"{own}_stiffnesspoly")[row].any()
            or getattr(model, f"{of_dofs}_dampingpoly")[dof].any()
        ):
            self.robot.drop(
                f'The nonlinear spring or damper of "{name}"', "only its linear term acts"
            )
        if getattr(model, f"{own}_plasticadr")[row] >= 0:
            self.robot.drop(f'The yield of the spring of "{name}"', "it stays elastic")
        return {field: value for field, value in values.items() if value}

    def _limits(self, limited: bool, ends: np.ndarray) -> dict[str, Any]:
        enabled = limited and not is_disabled(self.model, "limit", "constraint")
        return {"lower": ends[0], "upper": ends[1]} if enabled else {}

    def _site(self, row: int) -> Attachment:
        model, name = self.model, name_of(self.model, "site", row, f"site{row}")
        self.driven["site", row] = Driven("site", name, {}, UNLIMITED)
        fields = {}
        if row in model.sensor_objid[model.sensor_type == mujoco.mjtSensor.mjSENS_TOUCH]:
            size, is_ball = (
                model.site_size[row],
                model.site_type[row] == GEOM.SPHERE,
            )
            fields["radius"] = size[0] if is_ball else max(np.linalg.norm(size), size[:2].sum())
        frame = frame_of(model.site_pos[row], model.site_quat[row])
        return Attachment(name, self.links[model.site_bodyid[row]], frame, fields)

    def _tendon(self, row: int) -> dict[str, Any]:
        model, name = self.model, name_of(self.model, "tendon", row, f"tendon{row}")
        wraps = range(model.tendon_adr[row], model.tendon_adr[row] + model.tendon_num[row])
        path: Any = {}
        if model.wrap_type[wraps[0]] == WRAP.JOINT:
            for wrap in wraps:
                joint = self.joints[model.wrap_objid[wrap]].name
                path[joint] = path.get(joint, 0.0) + model.wrap_prm[wrap]
        else:
            sites = [model.wrap_objid[wrap] for wrap in wraps if model.wrap_type[wrap] == WRAP.SITE]
            path = [self.robot.sites[site].name for site in sites]
            if len(sites) < len(wraps):
                self.robot.drop(
                    f'The wrapping geom or pulley of tendon "{name}"',
                    "it runs straight through all its sites",
                )
        fields = {"name": name, "path": path} | self._passive(name, "tendon", row, row)
        fields |= self._limits(model.tendon_limited[row], model.tendon_range[row])
        if "stiffness" in fields:
            shortest, longest = model.tendon_lengthspring[row]
            fields |= {"rest": shortest} | (
                {"slack": longest - shortest} if longest > shortest else {}
            )
        efforts = model.tendon_actfrcrange[row] if model.tendon_actfrclimited[row] else UNLIMITED
        self.driven["tendon", row] = Driven("tendon", name, fields, efforts)
        return fields

    def _add_equality(self, row: int) -> None:
        model, robot = self.model, self.robot
        name, data = name_of(model, "equality", row, f"equality{row}"), model.eq_data[row]
        kind, first, second = (
            model.eq_type[row],
            model.eq_obj1id[row],
            model.eq_obj2id[row],
        )
        if not model.eq_active0[row]:
            robot.drop(f'Switching on the equality "{name}"', "it stays off")
        elif kind in (EQUALITY.CONNECT, EQUALITY.WELD):
            weld = kind == EQUALITY.WELD and data[10] != 0
            if model.eq_objtype[row] == mujoco.mjtObj.mjOBJ_SITE:
                a, b = (robot.sites[site]._replace(fields={}) for site in (first, second))
            else:
                frames = make_transform(data[:3]), make_transform(data[3:6])
                if kind == EQUALITY.WELD:
                    frames = frame_of(data[3:6], data[6:10]), frames[0]
                a, b = (
                    Attachment(name, self.links[body], frame, {})
                    for body, frame in zip((first, second), frames, strict=True)
                )
            robot.loops.append(Loop(name, (a, b), weld))
        elif kind == EQUALITY.JOINT and second < 0:
            joint = self.joints[first]
            joint.fields["lower"] = joint.fields["upper"] = joint.reference + data[0]
        elif kind == EQUALITY.JOINT and not data[2:5].any():
            follower, leader = self.joints[first], self.joints[second]
            offset = follower.reference + data[0] - data[1] * leader.reference
            robot.mimics.append(Mimic(follower.name, leader.name, data[1], offset))
        else:
            robot.drop(f'The kind of the equality "{name}"', "what it ties together moves freely")
