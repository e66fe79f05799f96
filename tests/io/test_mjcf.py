"""MJCF files come out as MuJoCo reads them."""

import itertools

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.mujoco_reference import (
    moving_bodies,
    positions_of,
    smooth_model,
    smooth_scene,
)
from support.reference import ROOT

import diffphys as dp

MENAGERIE = sorted((ROOT.parent / "shared/data/robot_models/mjcf/menagerie").glob("*/*.xml"))
ARM = '<body name="a"><joint name="j" {}/><geom size="0.05" pos="0.2 0 0"/></body>'
BALL = '<body name="{0}" pos="0 0 {1}"><freejoint/><geom name="{0}" size="0.1" {2}/></body>'
FLOOR = '<geom name="floor" type="plane" size="1 1 1"/>'
ELL = [(0, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2)]


@pytest.fixture
def mjcf(tmp_path):
    def write(bodies, rest=""):
        (path := tmp_path / "a.xml").write_text(
            f"<mujoco>{rest}<worldbody>{bodies}</worldbody></mujoco>"
        )
        return path

    return write


@pytest.fixture
def ell(tmp_path):
    """A concave prism."""
    lines = [f"v {x} {y} {z}" for z in (0, 1) for x, y in ELL]
    lines += [f"f 4 {b} {a}\nf 10 {a + 6} {b + 6}" for a, b in ((5, 6), (6, 1), (1, 2), (2, 3))]
    lines += [f"f {a} {a % 6 + 1} {a % 6 + 7}\nf {a} {a % 6 + 7} {a + 6}" for a in range(1, 7)]
    (tmp_path / "ell.obj").write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("body", "rest"),
    [
        ('<geom type="mesh" mesh="ell"/>', '<asset><mesh file="ell.obj" inertia="exact"/></asset>'),
        ('<geom type="capsule" mesh="ell"/>', '<asset><mesh file="ell.obj"/></asset>'),
        ('<replicate count="3" offset="0.3 0 0"><geom size="0.1"/></replicate>', ""),
        (
            (
                '<geom size="0.1"/><body name="load" pos="0.3 0 0">'
                '<inertial pos="0 0 0" mass="5" diaginertia="1 1 1"/></body>'
            ),
            '<compiler inertiafromgeom="true"/>',
        ),
    ],
    ids=["concave mesh", "fitted capsule", "replicate", "inertial without a geom"],
)
def test_masses(mjcf, ell, body, rest):
    path = mjcf(f'<body name="a"><freejoint/>{body}</body>', rest)
    model, parts = (
        mujoco.MjModel.from_xml_path(str(path)),
        {p.name: p for p in dp.Robot(path).parts()},
    )
    for row, name in moving_bodies(model):
        assert parts[name].mass == pytest.approx(model.body_mass[row], rel=1e-6)
        assert_allclose(
            np.linalg.eigvalsh(parts[name].inertia), sorted(model.body_inertia[row]), rtol=1e-5
        )
        assert_allclose(parts[name].center_of_mass, model.body_ipos[row], atol=1e-6)


def test_mesh_stays_in_its_files_frame_and_one_that_is_only_drawn_need_not_exist(mjcf, ell):
    geoms = (
        '<geom type="mesh" mesh="ell"/>'
        '<geom type="mesh" mesh="gone" contype="0" conaffinity="0" mass="0"/>'
    )
    assets = (
        '<asset><mesh file="ell.obj"/><mesh file="gone.stl"/>'
        '<texture name="t" type="2d" file="gone.png"/></asset>'
    )
    body = dp.Robot(mjcf(f'<body name="a"><freejoint/>{geoms}</body>', assets)).parts()[0]
    assert_allclose(
        [body.shape.points.min(0), body.shape.points.max(0)], [(0, 0, 0), (2, 2, 1)], atol=1e-6
    )


GEOMS = """<body name="a" pos="0 0 0.05"><freejoint/>
  <geom size="0.1" priority="1" friction="0.4"/>
  <geom size="0.1" pos="1 0 0" condim="6" friction="2 0.02 0.01"/>
  <geom size="0.1" pos="2 0 0" contype="2" conaffinity="2"/></body>"""
TABLE = """<body name="table"><geom type="box" size="1 1 0.1"/>
  <body name="puck" pos="0 0 0.15"><joint type="slide"/><geom size="0.1"/></body></body>"""


@pytest.mark.parametrize(
    ("bodies", "rest"),
    [
        (TABLE, ""),
        (FLOOR + GEOMS, ""),
        (f'<body name="ground">{FLOOR}</body>' + BALL.format("a", 0.05, 'condim="1"'), ""),
        (
            FLOOR + BALL.format("a", 0.05, "") + BALL.format("b", 0.09, ""),
            '<contact><exclude body1="world" body2="a"/></contact>',
        ),
        (
            FLOOR + BALL.format("a", 0.05, 'contype="0" conaffinity="0"'),
            '<contact><pair geom1="a" geom2="floor" friction="0.3 0.3"/></contact>',
        ),
    ],
    ids=[
        "child of a static body",
        "each geom's own",
        "plane in a body",
        "exclude",
        "explicit pair",
    ],
)
def test_the_same_geoms_touch_with_the_same_friction(mjcf, bodies, rest):
    path = mjcf(bodies, rest)
    model = mujoco.MjModel.from_xml_path(str(path))
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    acts = data.contact.dim[:, None] > (1, 3, 4)
    expected = sorted((data.contact.friction[:, (0, 2, 3)] * acts).tolist())

    params = dp.load(path)[1]
    shapes = params._static.shapes
    keys, sources = zip(*shapes.override_keys, strict=True) if shapes.override_keys else ((), ())

    def friction(field, *items):
        row = shapes.collision_filter.find(np.array(keys, int), *np.array(items))
        parts = [params.parts[part] for part in shapes.collision_filter.parts[list(items)]]
        for names in ([sources[row]] if row >= 0 else [], parts):
            if given := [float(params[f"{n}.{field}"]) for n in names if f"{n}.{field}" in params]:
                return np.mean(given)
        return 0.0

    fields = ("friction", "spinning_friction", "rolling_friction")
    found = sorted([friction(field, *pair) for field in fields] for pair in shapes.pairs)
    assert_allclose(found, expected, rtol=1e-6)


def test_heightfield_has_mujocos_heights(mjcf):
    asset = (
        "<asset>"
        '<hfield name="h" nrow="2" ncol="3" size="2 1 0.5 1" elevation="0 1 4 2 3 0"/></asset>'
    )
    path = mjcf(
        '<geom name="hill" type="hfield" hfield="h" pos="0 0 1"/>' + BALL.format("a", 9, ""), asset
    )
    model = mujoco.MjModel.from_xml_path(str(path))
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    hill = next(part for part in dp.Robot(path).parts() if part.name == "hill")
    for (i, x), (j, y) in itertools.product(enumerate((-2, 0, 2)), enumerate((-1, 1))):
        start, down = np.array([0.9999 * x, 0.9999 * y, 5.0]), np.array([0.0, 0.0, -1.0])
        height = 5 - mujoco.mj_ray(model, data, start, down, None, True, -1, np.zeros(1, np.int32))
        assert hill.position[2] + hill.shape.heights[i, j] == pytest.approx(height, abs=1e-3)
    assert hill.shape.size.tolist() == [4, 2]


def test_start_names_and_flags(mjcf):
    bodies = (
        ARM.format('ref="200" frictionloss="1"').replace('"a"', '"body2"')
        + '<body><freejoint/><geom size="1"/></body>'
    )
    state, params = dp.load(mjcf(bodies, '<option><flag constraint="disable"/></option>'))
    assert state["j.angle"] == pytest.approx(np.radians(200))
    assert "j.friction" not in params
    assert params.parts == ("body2", "body2_body")


def test_each_dropped_thing_has_a_line_with_its_effect_and_cosmetics_have_none(mjcf):
    bodies = (
        '<light/><body name="a"><joint name="j" type="ball" range="0 30"/>'
        '<geom size="1" rgba="1 0 0 1"/></body>'
    )
    with pytest.warns(dp.DiffphysWarning) as caught:
        dp.Robot(
            mjcf(bodies, '<actuator><adhesion name="s" body="a" ctrlrange="0 1"/></actuator>')
        ).parts()
    assert str(caught[0].message).partition("a.xml: ")[2].splitlines() == [
        'The range of the ball joint "j" is not supported, so it turns freely.',
        'The transmission of actuator "s" is not supported, so that actuator is left out.',
    ]


@pytest.mark.parametrize("name", ["robot.XML", "robot.mjcf"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_other_suffixes_and_encodings(tmp_path, name, encoding):
    body = '<body name="ball"><freejoint/><geom size="0.1" mass="2"/></body>'
    (tmp_path / "robot.xml").write_text(f"<mujoco><worldbody>{body}</worldbody></mujoco>")
    (tmp_path / name).write_text('<mujoco><include file="robot.xml"/></mujoco>', encoding)
    (ball,) = dp.Robot(tmp_path / name).parts()
    assert (ball.name, ball.mass) == ("ball", 2)


def test_mujocos_error_is_passed_on(mjcf):
    with pytest.raises(dp.DiffphysError, match=r"a\.xml: .*body 'B' not found"):
        dp.load(mjcf(BALL.format("b", 1, ""), '<contact><exclude body1="b" body2="B"/></contact>'))


def follow(path, inputs, keyframe=None):
    """The largest difference from MuJoCo's run of any position. `inputs` has a row for a step."""
    model, (state, params) = smooth_model(path), smooth_scene(path, keyframe=keyframe)
    data, space = mujoco.MjData(model), dp.JointSpace(params)
    if keyframe:
        mujoco.mj_resetDataKeyframe(model, data, model.key(keyframe).id)
    controls = None if inputs is None else space.control(inputs=inputs)
    ours = space.positions(dp.rollout(state, params, 240, controls=controls))
    theirs = [positions_of(model, data)]
    for number in range(240):
        data.ctrl[:] = data.ctrl if inputs is None else inputs[number]
        mujoco.mj_step(model, data, round(1 / 240 / model.opt.timestep))
        theirs.append(positions_of(model, data))
    assert np.ptp(theirs, axis=0).max() > 0.01
    return np.abs(ours - np.array(theirs)).max()


ACTUATORS = [
    '<position joint="{}" kp="10" ctrlrange="1 2"/>',
    '<position joint="{}" kp="50" dampratio="1" forcerange="-1 3"/>',
    '<general joint="{}" gear="2" biastype="affine" gainprm="30" biasprm="1 -20 -4"/>',
    '<general joint="{}" dyntype="filter" dynprm="0.1" gainprm="0.3" forcerange="-0.1 0.2"/>',
    '<position joint="{}" kp="2" kv="0.2" timeconst="0.05"/>',
    '<velocity joint="{0}" kv="0.5"/><position joint="{0}" kp="1"/><motor joint="{0}" gear="0.1"/>',
    '<position tendon="t{}" kp="4" kv="0.3" forcerange="-1 1"/>',
    '<motor site="s{}" gear="0 0.1 0 0 0 0.02"/>',
]


@pytest.mark.slow
@pytest.mark.parametrize("given", [True, False], ids=["inputs", "keyframe"])
def test_actuators_move_their_joints_as_in_mujoco(mjcf, given):
    names = [f"j{number}" for number in range(len(ACTUATORS))]
    arm = (
        '<body><joint name="{0}" damping="0.05"/><geom size="0.05" pos="0.2 0 0"/>'
        '<site name="s{0}" pos="0.1 0 0"/></body>'
    )
    tendon = (
        '<tendon><fixed name="tj6"><joint joint="j6" coef="0.5"/>'
        '<joint joint="j7" coef="0.2"/></fixed></tendon>'
    )
    actuators = "".join(own.format(name) for own, name in zip(ACTUATORS, names, strict=True))
    numbers = f'qpos="{"0.1 " * 8}" qvel="{"0.5 " * 8}" act="0.2 0.3" ctrl="{"0.7 " * 10}"'
    keyframe = f'<keyframe><key name="k" {numbers}/></keyframe>'
    path = mjcf(
        "".join(map(arm.format, names)), f"{tendon}<actuator>{actuators}</actuator>{keyframe}"
    )
    inputs = np.sin(np.arange(240)[:, None] / 30 + np.arange(10)) if given else None
    assert follow(path, inputs, None if given else "k") < 0.01


@pytest.mark.slow
def test_weld_and_connect_hold_as_in_mujoco(mjcf):
    box = '<geom type="box" size="0.1 0.05 0.02" pos="0.1 0 0"/>'
    bodies = f"""<body name="a" pos="0 0 1" euler="0 20 30"><joint axis="0 1 0"/>{box}</body>
      <body name="b" pos="0.3 0 1" euler="10 0 0"><freejoint/>{box}</body>
      <body name="c" pos="0 1 1"><freejoint/>{box}</body>"""
    stiff = 'solref="0.0005 1" solimp="0.9999 0.9999"'
    rest = f"""<equality><weld body1="a" body2="b" anchor="0.05 0 0" {stiff}/>
      <connect body1="c" anchor="0.1 0 0.3" {stiff}/></equality>
      <keyframe><key name="k" qvel="0  0 0 0 0 0 0  0 0 0 0 0 0"/></keyframe>"""
    assert (
        follow(mjcf(bodies.replace('"0.1 0 0"/></body>', '"0.12 0 0"/></body>'), rest), None) < 3e-3
    )


@pytest.mark.filterwarnings("ignore:.*not supported")
@pytest.mark.parametrize("path", MENAGERIE, ids=lambda path: path.stem)
def test_menagerie_robot_has_all_its_actuators_and_loops(path):
    model, parts = mujoco.MjModel.from_xml_path(str(path)), dp.Robot(path).parts()

    def count(kind):
        return sum(isinstance(part, kind) for part in parts)

    assert (count(dp.Actuator), count(dp.Tendon), count(dp.Site)) == (
        model.nu,
        model.ntendon,
        model.nsite,
    )
    assert count(dp.Gear) + sum(getattr(part, "closes_loop", 0) for part in parts) == model.neq


def test_scene_file_takes_the_new_parts_and_a_keyframe(tmp_path):
    (path := tmp_path / "a.toml").write_text("""
        [[body]]
        name = "ball"
        shape = { type = "ellipsoid", radii = [0.1, 0.2, 0.3] }
        [[site]]
        name = "top"
        body = "ball"
        position = [0, 0, 0.3]
        [[site]]
        name = "hook"
        body = "world"
        position = [0, 0, 2]
        [[tendon]]
        name = "rope"
        path = ["hook", "top"]
        upper = 2.0
        [[actuator]]
        name = "winch"
        joint = "rope"
        [[medium]]
        name = "air"
        [[appearance]]
        name = "look"
        body = "ball"
        shape = { type = "sphere", radius = 1.0 }
        [[keyframe]]
        name = "up"
        values = { "ball.position" = [0, 0, 1], "winch.gain" = 3.0 }
    """)
    state, params = dp.load(path, keyframe="up")
    assert (dp.read(state, params, "rope.length"), params["winch.gain"]) == pytest.approx((0.7, 3))
    with pytest.raises(dp.DiffphysError, match='no keyframe "upp"'):
        dp.load(path, keyframe="upp")


@pytest.mark.parametrize(
    ("timestep", "settings", "substeps"),
    [(0.002, {"dt": 0.1}, 4), (5e-4, {}, 9), (5e-4, {"substeps": 2}, 2), (1e-7, {}, 32)],
)
def test_short_timestep_sets_the_substeps(mjcf, timestep, settings, substeps):
    path = mjcf(BALL.format("a", 1, ""), f'<option timestep="{timestep}"/>')
    assert dp.load(path, **settings)[1]._static.substeps == substeps
