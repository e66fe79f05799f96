"""URDF and MJCF, against MuJoCo's reading of the same files."""

import re

import jax
import mujoco
import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose
from support.mujoco_reference import coordinates, inertia, moving_bodies, smooth_model, smooth_scene
from support.reference import ROOT

import diffphys as dp
from diffphys.io.scene import SceneFile
from diffphys.io.toml_update import update_scene_text
from diffphys.view.scene_graph import body_meshes

pytestmark = pytest.mark.filterwarnings("ignore:.*(left out|not supported|no range|triangle)")
FILES = sorted((ROOT.parent / "shared/data/robot_models").glob("*/*/*.*"))
ARM = ROOT / "configs" / "arm.urdf"
MJCF = """<mujoco>
<compiler eulerseq="zYx"/>
<default><joint damping="0.3" armature="0.01"/><geom type="capsule" size="0.04"/>
  <default class="springy"><joint stiffness="4" springref="20"/></default></default>
<worldbody><body name="upper" pos="0 0 1" euler="10 20 30" childclass="springy">
  <joint name="lift" type="slide" axis="0 0 1" stiffness="400" springref="0.1" ref="0.05"/>
  <joint name="yaw" axis="0 0 1" pos="0.02 0 0" ref="15"/><joint name="pitch" axis="0 1 0.2"/>
  <geom fromto="0 0 0 0.3 0 0.1"/>
  <geom type="ellipsoid" size="0.05 0.06 0.07" xyaxes="0 1 0 -1 0.2 1"/>
  <frame pos="0.3 0 0.1" axisangle="1 1 0 40"><body name="lower" zaxis="1 0 1">
    <joint name="elbow" class="main" axis="1 0 0"/>
    <inertial pos="0 0.1 0" mass="0.7" fullinertia="0.02 0.03 0.04 0.001 0.002 0.003"/>
    <body name="hand" pos="0 0.2 0"><geom type="box" size="0.02 0.03 0.04" mass="0.2"/></body>
  </body></frame></body></worldbody>
<actuator><motor name="turn" joint="yaw" gear="3" ctrlrange="-0.2 0.2"/>
  <position name="bend" joint="elbow" kp="5" kv="0.1" gear="2" forcerange="-1 1"/></actuator>
</mujoco>"""


def link(name, mass=1.0, inner='<inertia ixx="2" iyy="4" izz="5"/>'):
    return f'<link name="{name}"><inertial><mass value="{mass}"/>{inner}</inertial></link>'


def joint(name, parent, child, kind="continuous", inner=""):
    ends = f'<parent link="{parent}"/><child link="{child}"/>'
    return f'<joint name="{name}" type="{kind}">{ends}{inner}</joint>'


@pytest.fixture
def urdf(tmp_path):
    def write(*elements, name="robot.urdf"):
        text = "".join(elements)
        (tmp_path / name).write_text(
            text if name != "robot.urdf" else f'<robot><link name="base"/>{text}</robot>'
        )
        return tmp_path / name

    return write


def assert_same_bodies(model, data, state, params):
    mujoco.mj_forward(model, data)
    for row, name in moving_bodies(model):
        assert params[f"{name}.mass"] == pytest.approx(model.body_mass[row], rel=1e-5)
        expected = inertia(model, row)
        assert_allclose(params[f"{name}.inertia"], expected, atol=1e-5 * expected.max())
        assert_allclose(params[f"{name}.center_of_mass"], model.body_ipos[row], atol=1e-6)
        assert_allclose(state[f"{name}.position"], data.xpos[row], atol=1e-5)


def posed(path):
    (state, params), model = smooth_scene(path), smooth_model(path)
    data, places = mujoco.MjData(model), [*coordinates(model, state)]
    for _, row, _ in places:
        data.qpos[row] += 0.3 * np.sin(row + 1)
    if path.name == "panda.urdf":
        data.qpos[-2:] = 0.02
    return model, data, dp.reset(state, params, {n: data.qpos[row] for n, row, _ in places}), params


@pytest.mark.parametrize(
    "path",
    [f for f in FILES if f.stem in ("humanoid", "panda", "racecar")],
    ids=lambda path: path.name,
)
def test_real_file_has_mujocos_masses_and_kinematics(path):
    assert_same_bodies(*posed(path))


@pytest.mark.skipif(not FILES, reason="the robots are not beside the project")
def test_real_files_say_what_is_wrong_with_them():
    files = {path.name: path for path in FILES}
    with pytest.warns(dp.DiffphysWarning, match="triangle inequality") as caught:
        dp.Robot(files["TwoJointRobot_w_fixedJoints.urdf"]).parts()
    assert len(caught) == 1
    with pytest.raises(dp.DiffphysError, match=r"not found at .*link0\.obj.*skip_missing_meshes"):
        dp.load(files["panda.urdf"])


@pytest.mark.slow
def test_joints_springs_and_actuators_of_mjcf_move_as_in_mujoco(urdf):
    model, data, state, params = posed(urdf(MJCF, name="a.xml"))
    assert_same_bodies(model, data, state, params)
    space, inputs = dp.JointSpace(params), np.repeat([[0.5, 1.0], [-0.3, -0.6]], 120, axis=0)
    path = dp.rollout(state, params, controls=space.control(inputs=inputs))
    for row, positions in zip(inputs, space.positions(path)[1:], strict=True):
        data.ctrl[:] = row
        mujoco.mj_step(model, data, 20)
        assert_allclose(positions, data.qpos, atol=2e-3)

    def end(params):
        return space.positions(
            dp.rollout(state, params, controls=space.control(inputs=inputs)).final
        )[1]

    names = ["turn.gain", "turn.lower", "turn.upper", "yaw.stiffness", "yaw.rest"]
    slopes = jax.jacfwd(lambda values: end(params.replace(values)))(params.select(names))
    for name in names:
        ahead, behind = (end(params.replace({name: params[name] * f})) for f in (1.1, 0.9))
        assert_allclose(slopes[name], (ahead - behind) / (0.2 * params[name]), rtol=0.02)
        assert abs(slopes[name]) > 1e-3


def test_inertial_frame_turns_the_tensor(urdf):
    turned = f'<origin rpy="0 0 {np.pi / 4}"/><inertia ixx="2" iyy="4" izz="5"/>'
    params = dp.load(urdf(link("a", inner=turned), joint("j", "base", "a")))[1]
    assert_allclose(params["a.inertia"], [[3, -1, 0], [-1, 3, 0], [0, 0, 5]], atol=1e-6)


def test_mimic_follows_its_leader(urdf):
    mimic = '<mimic joint="j" multiplier="-2" offset="0.1"/>'
    state, params = dp.load(
        urdf(link("a"), link("b"), joint("j", "base", "a"), joint("k", "base", "b", inner=mimic))
    )
    assert state["k.angle"] == pytest.approx(0.1)
    assert dp.reset(state, params, {"j.angle": 0.3})["k.angle"] == pytest.approx(-0.5, abs=1e-5)


def test_chain_of_mimics_starts_in_agreement(urdf):
    follows = {"k": '<mimic joint="j" offset="0.3"/>', "l": '<mimic joint="k" multiplier="2"/>'}
    joints = [joint(name, "base", name + "_link", inner=follows.get(name, "")) for name in "lkj"]
    state = dp.load(urdf(*(link(name + "_link") for name in "jkl"), *joints))[0]
    assert (state["k.angle"], state["l.angle"]) == pytest.approx((0.3, 0.6))


def test_effort_limit_bounds_a_motor_but_is_no_brake(urdf):
    limit = '<limit lower="-9" upper="9" effort="5"/>'
    state, params = dp.load(urdf(link("a"), joint("j", "base", "a", "revolute", limit)))
    spinning = dp.reset(state, params, {"j.angle_rate": 1.0})
    assert dp.step(spinning, params)["j.angle_rate"] == pytest.approx(1.0, abs=1e-5)
    driven = params.replace({"j.motor_damping": 1e3, "j.target_rate": 50.0})
    assert dp.step(state, driven)["j.angle_rate"] == pytest.approx(5 / 2 / 240, rel=1e-4)


def test_zero_range_is_reported(urdf):
    with pytest.warns(dp.DiffphysWarning, match='"j" has a range of zero, and is locked'):
        dp.Robot(urdf(link("a"), joint("j", "base", "a", "revolute", '<limit lower="0"/>'))).parts()


def test_declared_encoding_is_honoured(tmp_path):
    text = '<?xml version="1.0" encoding="ISO-8859-1"?><robot><link name="piña"/></robot>'
    (path := tmp_path / "a.urdf").write_bytes(text.encode("latin-1"))
    assert dp.Robot(path).parts()[0].name == "piña"


@pytest.mark.parametrize(("unit", "size"), [("1", 1.0), ("0.01", 0.01)])
def test_collada_mesh_collides_in_its_own_unit(urdf, tmp_path, unit, size):
    text = trimesh.creation.box((1, 2, 3)).export(file_type="dae").decode()
    (tmp_path / "a.dae").write_text(
        text.replace("<up_axis>", f'<unit name="u" meter="{unit}"/><up_axis>')
    )
    shape = '<collision><geometry><mesh filename="a.dae"/></geometry></collision></link>'
    parts = dp.Robot(urdf(link("a").replace("</link>", shape), joint("j", "base", "a"))).parts()
    assert_allclose(np.ptp(parts[-1].shape.points, axis=0), np.multiply((1, 2, 3), size), rtol=1e-5)


def test_flat_mesh_is_thickened(urdf, tmp_path):
    (tmp_path / "a.obj").write_text("v 0 0 0\nv 2 0 0\nv 0 1 0\nf 1 2 3\n")
    shape = '<collision><geometry><mesh filename="a.obj"/></geometry></collision></link>'
    parts = dp.Robot(urdf(link("a").replace("</link>", shape), joint("j", "base", "a"))).parts()
    assert_allclose(np.ptp(parts[-1].shape.points, axis=0), (2, 1, 0.002))


def test_visual_mesh_is_read_only_when_it_is_drawn(urdf, tmp_path):
    (mesh := tmp_path / "a.obj").write_text("not a mesh")
    visual = '<visual><origin xyz="0 0 1"/><geometry><mesh filename="a.obj" scale="2 2 2"/>'
    a = link("a").replace("</link>", visual + "</geometry></visual></link>")
    params = dp.load(urdf(a, joint("j", "base", "a")))[1]
    trimesh.creation.box((1, 2, 3)).export(mesh)
    assert_allclose(body_meshes(params)[1].vertices.max(0), (1, 2, 4))


def test_package_meshes_are_scaled_and_give_a_missing_inertial(urdf, tmp_path):
    trimesh.creation.box((1, 2, 3)).export(tmp_path / "part.stl")
    mesh = f'<mesh filename="package://{tmp_path.name}/part.stl" scale="0.1 0.1 0.1"/>'
    path = urdf(
        f'<link name="a"><collision><geometry>{mesh}</geometry></collision></link>',
        joint("j", "base", "a", "fixed"),
    )
    with pytest.warns(dp.DiffphysWarning, match="no <inertial>"):
        params = dp.load(path, base="floating")[1]
    assert params["base.mass"] == pytest.approx(6.0)
    assert dp.JointSpace(params).position_names == ["base.position", "base.orientation"]


def test_scene_includes_robots_and_sets_their_values(file):
    robots = "".join(
        f'[[robot]]\nfile = "{ARM}"\nprefix = "{p}"\nposition = [{i}, 0, 0]\n'
        for i, p in enumerate("ab")
    )
    scene = SceneFile.read(file(robots + '[values]\n"belbow.angle" = 0.5\n'))
    state, params = dp.load(file(update_scene_text(scene, {"aforearm.mass": 3.0})))
    assert (params["aforearm.mass"], state["belbow.angle"]) == pytest.approx((3.0, 0.5))
    assert state["bupper_arm.position[0]"] == 1


LAUGHS = '<!DOCTYPE r [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;">]><robot name="&b;"/>'


@pytest.mark.parametrize(
    ("elements", "name", "message"),
    [
        (["<link>"], "robot.urdf", "is not valid XML: mismatched tag: line 1"),
        (
            [link("a"), link("b"), joint("j", "a", "b"), joint("k", "b", "a")],
            "robot.urdf",
            "form a cycle",
        ),
        ([link("a", 0), joint("j", "base", "a")], "robot.urdf", '"a" moves, but has no mass'),
        ([link("a"), joint("j", "bsae", "a")], "robot.urdf", 'Did you mean "base"'),
        ([link("a", "${m}")], "robot.urdf", 'line 1: <mass>: value is "${m}"'),
        ([LAUGHS], "a.urdf", 'declares the entity "a"'),
        (['<mujoco><include file="a.xml"/></mujoco>'], "a.xml", "already included"),
    ],
)
def test_bad_file_is_named(urdf, elements, name, message):
    with pytest.raises(dp.DiffphysError, match=re.escape(message)):
        dp.load(urdf(*elements, name=name))
