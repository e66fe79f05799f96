"""Setting joints by name, their errors, and the tree solve against a dense one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.spatial.transform import Rotation
from support.linkages import Y, chain, four_bar_rocker, held
from support.reference import ROOT, rotation

import diffphys as dp
from diffphys.systems.joints import aba
from diffphys.systems.joints.kinematic_tree import GROUND, JointEdge, build_forest


def test_reset_places_links_by_their_angles_and_rates():
    state, params = dp.build(chain("arm", 2))
    values = {"arm0_joint.angle": 7.0, "arm1_joint.angle": -0.5, "arm0_joint.angle_rate": 2.0}
    state = dp.reset(state, params, values)
    x, z = 0.2 * np.cos(7) + 0.1 * np.cos(6.5), -0.2 * np.sin(7) - 0.1 * np.sin(6.5)
    assert_allclose(state["arm1.position"], (x, 0, z), atol=1e-6)
    assert_allclose(state["arm1.velocity"], (2 * z, 0, -2 * x), atol=1e-5)
    assert dp.read(state, params, "arm0_joint.angle") == pytest.approx(7)

    turned = state.replace({"arm1.orientation": state["arm0.orientation"]})
    assert dp.read(turned, params, "arm1_joint.angle") == pytest.approx(0, abs=1e-6)
    with pytest.raises(dp.DiffphysError, match=r"Use diffphys\.reset"):
        state.replace({"arm0_joint.angle": 1.0})


def test_reset_sets_every_kind_of_joint_and_carries_what_hangs_from_a_body():
    state, params = dp.build(
        [dp.Body(name, None, mass=1.0, position=(x, 0, 0)) for x, name in enumerate("abcde")],
        dp.ConeTwist("shoulder", "a", "b"),
        dp.PointJoint("socket", "c", "b", axis=Y),
        dp.SixDof(
            "stage",
            "c",
            "d",
            linear_upper=(1, 1, 1),
            angular_lower=(-1, 1, -1),
            angular_upper=(1, -1, 1),
        ),
        dp.Slider("rail", "d", "e", axis=(1, 1, 0)),
    )
    random = np.random.default_rng(0)
    joints = {n: random.uniform(0, 0.5, state[n].shape) for n in sorted(state._static.coordinates)}
    moved = dp.reset(state, params, joints | {"a.position": (0, 0, 5)})
    for name, value in joints.items():
        assert_allclose(dp.read(moved, params, name), value, atol=1e-5)
    twist, *swing = joints["shoulder.angle"]
    expected = Rotation.from_rotvec([twist, 0, 0]) * Rotation.from_rotvec([0, *swing])
    assert (rotation(moved["b.orientation"]) * expected.inv()).magnitude() < 1e-5
    assert_allclose(moved["b.position"], (1, 0, 5), atol=1e-6)


def test_reset_closes_a_loop_in_each_world_of_a_batch():
    cranks = np.array([0.5, 3.0, -2.0])
    vary = {"drive.angle": cranks, "drive.angle_rate": np.ones(3)}
    state, _ = dp.batch(*dp.load(ROOT / "configs/four_bar.toml"), vary)
    slope = (four_bar_rocker(cranks + 1e-6) - four_bar_rocker(cranks - 1e-6)) / 2e-6
    assert_allclose(state["pivot.angle"], four_bar_rocker(cranks), atol=1e-4)
    assert_allclose(state["pivot.angle_rate"], slope, atol=1e-3)


def test_reset_turns_a_geared_joint_with_its_leader():
    gear = dp.Gear("mimic", "leader", "follower", ratio=-2.0, offset=0.1)
    scene = dp.build(held("leader", dp.Hinge), held("follower", dp.Hinge), gear)
    assert dp.reset(*scene, {"leader.angle": 0.3})["follower.angle"] == pytest.approx(-0.5)


def test_jointed_bodies_collide_only_if_asked():
    def pairs(*more, **fields):
        balls = [dp.Body(name, dp.Sphere(1.0)) for name in "ab"]
        return len(dp.build(balls, dp.Hinge("j", "a", "b", **fields), more)[1]._static.shapes.pairs)

    assert (pairs(), pairs(collide=True), pairs(dp.Pair("a", "b"))) == (0, 1, 1)


@pytest.mark.parametrize(
    ("joint", "message"),
    [
        (dp.Hinge("j", "world", "bib"), 'hinge "j": b is "bib".*Did you mean "bob"'),
        (dp.Hinge("j", "world", "bob", axis=(0, 0, 0)), 'hinge "j": axis is .* length above 0'),
        (dp.Slider("j", "bob", "bob"), 'slider "j": a and b are both "bob"'),
        (dp.Hinge("j", "world", "post"), 'neither "world" nor "post" is dynamic'),
        (dp.Hinge("j", "world", "bob", lower=1.0, upper=0.0), "must not be above upper"),
        (dp.Hinge("j", "world", "bob", friction=(1, 2, 3)), "friction is .* must be a number"),
        (dp.Hinge("j", "world", "bob", target=1.0), "Give the motor a motor_stiffness"),
        (dp.Hinge("j", "world", "bob", restitution=0.5), "Give lower or upper"),
        (dp.SixDof("j", "world", "bob", angular_lower=(0, 0, 0)), "Give both"),
        (dp.DistanceJoint("j", "world", "bob"), "anchors coincide"),
        (dp.Gear("j", "bob", "post"), "must be a hinge or a slider"),
        (dp.Constraint("j", lambda state: None), 'constraint "j": .* must return a number'),
    ],
)
def test_bad_joint_is_named_with_its_fix(joint, message):
    with pytest.raises(dp.DiffphysError, match=message):
        dp.build(dp.Body("bob", None, mass=1.0), dp.Body("post", None, motion="static"), joint)


def test_anchors_that_start_apart_give_a_warning():
    with pytest.warns(dp.DiffphysWarning, match="start 1 m apart"):
        dp.build(held("j", dp.PointJoint, anchor_a=(0, 0, 1), anchor_b=(0, 0, 0)))


def test_tree_solve_with_armatures_and_any_ordered_axes_matches_a_dense_solve():
    edges = [
        JointEdge(GROUND, 0, (3, 4)),
        JointEdge(0, 1, (0, 3, 5)),
        JointEdge(0, 2),
        JointEdge(3, 2, (4,)),
        JointEdge(4, 5, (3,)),
    ]
    forest, random = build_forest(edges), np.random.default_rng(0)
    count, lanes = len(forest.joint), forest.parents.shape[1]
    real, massive = forest.axis >= 0, forest.body >= 0
    axis = random.normal(size=(count, 6)) * real[:, None]  # screws of any direction and place
    arm, (impulse, shift) = random.normal(size=(count, 3)), random.normal(size=(2, count))
    mass, armature = random.uniform(0.5, 2, (2, count))
    roots = random.normal(size=(count, 3, 3))
    mass, turning = mass * massive, (roots @ roots.mT + np.eye(3)) * massive[:, None, None]

    maps = np.zeros((count, 6, count))  # from all rates to each node's velocity
    for node, lane in enumerate(forest.parents.ravel()):
        if node >= lanes:
            above = maps[(node // lanes - 1) * lanes + lane]
            maps[node] = np.vstack([above[:3] + np.cross(above[3:].T, arm[node]).T, above[3:]])
        maps[node][:, node] += axis[node]
    jacobian = maps.reshape(-1, count)
    inertia = block_diag(
        *(block_diag(m * np.eye(3), t) for m, t in zip(mass, turning, strict=True))
    )
    matrix = jacobian.T @ inertia @ jacobian  # without the armature, which does not resist a shift
    rates = np.linalg.solve(matrix + np.diag(armature), impulse - matrix @ shift)

    @jax.jit
    def solve(*arrays):
        *fields, armature, impulse, shift = (jnp.asarray(a)[..., None] for a in arrays)
        nodes = aba.AbaNodes(*fields)
        factors = aba.factor(forest.parents, nodes, armature)
        return aba.solve(forest.parents, nodes, factors, impulse, shift)

    found = solve(axis, arm, mass, turning, armature, impulse, shift)
    assert_allclose(found[:, 0], rates, rtol=1e-3, atol=1e-3)


def test_perturbing_a_joint_moves_its_body():
    state, params = dp.load(ROOT / "configs" / "cart_pole.toml")
    names = ["rail.offset", "pivot.angle"]
    moved = dp.perturb(state, [0.2, 0.3], names, params=params)
    assert_allclose(moved["pole.position[0]"], 0.2 + 0.5 * np.sin(0.3), atol=1e-5)
    assert_allclose(dp.difference(moved, state, names), [0.2, 0.3], atol=1e-5)
