"""Reading URDF, with Bullet's extensions for capsules and spherical joints."""

from collections import Counter
from typing import Any

import numpy as np

from diffphys.geometry.primitives import Box, Capsule, Cylinder, Sphere
from diffphys.geometry.shape import Shape
from diffphys.io.robots.mesh_search import MeshSearch
from diffphys.io.robots.xml import Element
from diffphys.math.scipy_rotation import rotation_type, towards
from diffphys.presets.robot.description import (
    Attachment,
    Geom,
    Inertial,
    Mimic,
    RobotJoint,
    RobotLink,
    RobotModel,
    Surface,
    make_transform,
)
from diffphys.rigid.parts import WATER_DENSITY
from diffphys.scene.errors import DiffphysError, located, quoted, suggestion

JOINT_KINDS = {
    "revolute": "hinge",
    "continuous": "hinge",
    "prismatic": "slider",
    "spherical": "point_joint",
}
INERTIA_ATTRIBUTES = [["ixx", "ixy", "ixz"], ["ixy", "iyy", "iyz"], ["ixz", "iyz", "izz"]]


def read_urdf(root: Element, meshes: MeshSearch) -> RobotModel:
    model, elements = RobotModel(), root.all("link")
    for kind in ("link", "joint"):
        for name, count in Counter(each.text("name") for each in root.all(kind)).items():
            if count > 1:
                raise DiffphysError(f'has {count} {kind}s named "{name}". Rename them.')
    links = {each.text("name"): _read_link(each, meshes, model) for each in elements}
    for joint in root.all("joint"):
        _read_joint(joint, links, model)

    model.links = [link for link in links.values() if link.parent is None]
    if len(model.links) > 1 or not links:
        roots = quoted(link.name for link in model.links) or "none"
        raise DiffphysError(f"must have one link that is no joint's child, but has {roots}.")
    pending, model.links = model.links, []
    while pending:
        model.links.append(parent := pending.pop())
        pending += reversed([link for link in links.values() if link.parent == parent.name])
    if cycle := links.keys() - {link.name for link in model.links}:
        raise DiffphysError(f"the links {quoted(sorted(cycle))} form a cycle, or hang from one.")
    return model


def _origin(element: Element) -> np.ndarray:
    origin = element.child("origin")
    rotation = rotation_type().from_euler("xyz", origin.numbers("rpy", (0, 0, 0)))
    return make_transform(origin.numbers("xyz", (0, 0, 0)), rotation)


def _read_link(element: Element, meshes: MeshSearch, model: RobotModel) -> RobotLink:
    name = element.text("name")
    contact = element.child("contact").child("lateral_friction")
    friction = contact.number("value") if contact.has("value") else None
    shapes = [(_read_shape(each, meshes), _origin(each)) for each in element.all("collision")]
    geoms = [
        Geom(shape, frame, surface=Surface(friction), link=name) for shape, frame in shapes if shape
    ]
    if inertial := next(iter(element.all("inertial")), None):
        given = inertial.child("inertia")
        tensor = np.array([[given.number(key, 0.0) for key in row] for row in INERTIA_ATTRIBUTES])
        kilograms = inertial.child("mass").number("value")
        mass = Inertial(kilograms, np.zeros(3), tensor).transformed(_origin(inertial))
        if mass.mass < 0:
            raise element.error(f"mass is {mass.mass:g}, but must not be below 0 (kg).")
    else:
        mass = Inertial.combine(
            Inertial.of_shape(shape, WATER_DENSITY).transformed(frame)
            for shape, frame in shapes
            if shape
        )
        model.warnings += [f'"{name}" has no <inertial>, and is as dense as water.'] * bool(geoms)
    model.appearances += _read_visuals(element, meshes)
    for tag in (child.tag for child in element.child("contact").children):
        if tag != "lateral_friction":
            model.drop(f"<{tag}> in <contact>", "contact keeps its default there")
    return RobotLink(name, None, np.eye(4), mass, geoms)


def _read_visuals(link: Element, meshes: MeshSearch) -> list[Attachment]:
    """A link's visual shapes, or none if any cannot be used. No mesh is read."""
    name, found = link.text("name"), []
    try:
        for number, visual in enumerate(link.all("visual")):
            for mesh in visual.child("geometry").all("mesh")[:1]:
                scale = mesh.numbers("scale", (1, 1, 1), (1, 3)) * np.ones(3)
                fields: dict[str, Any] = {
                    "file": meshes.find(mesh.text("filename")),
                    "scale": scale,
                }
                break
            else:
                fields = {"shape": _read_shape(visual, meshes)}
            if not (fields.get("file") or fields.get("shape")):
                return []
            found.append(Attachment(f"{name}_visual{number}", name, _origin(visual), fields))
    except DiffphysError:
        return []
    return found


def _read_shape(collision: Element, meshes: MeshSearch) -> Shape | None:
    found = collision.child("geometry").all("box", "sphere", "cylinder", "capsule", "mesh")
    if not found:
        return None
    element = found[0]
    shape: Shape | None
    if element.tag == "mesh":
        file, scale = element.text("filename"), element.numbers("scale", (1, 1, 1), (1, 3))
        with located(element.label):
            shape = meshes.hull(file, scale)
    elif element.tag == "box":
        shape = Box(element.numbers("size", counts=[3]))
    elif element.tag == "sphere":
        shape = Sphere(element.number("radius"))
    else:
        kind = Cylinder if element.tag == "cylinder" else Capsule
        shape = kind(element.number("radius"), element.number("length"))
    with located(element.location):
        return shape and shape.checked()


def _read_joint(joint: Element, links: dict[str, RobotLink], model: RobotModel) -> None:
    """Attach a joint's child link to its parent. A planar joint is two sliders and a hinge."""
    parent, child = (joint.child(end).text("link") for end in ("parent", "child"))
    for name in (parent, child):
        if name not in links:
            raise joint.error(f'there is no link "{name}". {suggestion(name, links)}')
    link, name = links[child], joint.text("name")
    if link.parent is not None:
        raise joint.error(
            f'"{child}" has two parents, which makes a cycle. URDF allows only trees.'
        )
    joint.text("type")
    kind = joint.choice("type", *JOINT_KINDS, "fixed", "floating", "planar")
    link.parent = parent
    link.frame = _origin(joint)
    link.floating = kind == "floating"
    if kind in ("fixed", "floating"):
        return
    axis = joint.child("axis").direction("xyz", (1, 0, 0))
    anchor = np.zeros(3)
    if kind == "planar":
        first, second, _ = towards(axis, (0, 0, 1)).as_matrix().T
        link.axes = [
            RobotJoint(f"{name}_{n}", "slider", anchor, d, {})
            for n, d in (("x", first), ("y", second))
        ]
    link.axes.append(
        RobotJoint(
            name, JOINT_KINDS.get(kind, "hinge"), anchor, axis, _joint_fields(joint, kind, model)
        )
    )
    for mimic in joint.all("mimic"):
        numbers = mimic.number("multiplier", 1.0), mimic.number("offset", 0.0)
        model.mimics.append(Mimic(name, mimic.text("joint"), *numbers))


def _joint_fields(joint: Element, kind: str, model: RobotModel) -> dict[str, Any]:
    dynamics, limit = joint.child("dynamics"), joint.child("limit")
    fields = {
        key: dynamics.number(key)
        for key in ("damping", "friction", "armature")
        if dynamics.has(key)
    }
    if (effort := limit.number("effort", 0.0)) > 0:
        fields["effort_limit"] = effort
    limits = {key: limit.number(key, 0.0) for key in ("lower", "upper")}
    if kind not in ("revolute", "prismatic"):
        return fields
    if any(map(limit.has, limits)) and limits["lower"] <= limits["upper"]:
        if limits["lower"] == limits["upper"]:
            model.warnings.append(f'"{joint.text("name")}" has a range of zero, and is locked.')
        return fields | limits
    model.warnings.append(f'"{joint.text("name")}" has no range, and moves freely.')
    return fields
