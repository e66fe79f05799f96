"""An imported humanoid: limp, in flight and on a floor, and driven into itself."""

import jax
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.mujoco_reference import coordinates, smooth_model

import diffphys as dp
from diffphys.systems.contact.system import ContactSystem

pytestmark = pytest.mark.slow
LIMBS = """
<body name="{side}_thigh" pos="0 {y} -0.3">
  <joint name="{side}_hip_x" axis="1 0 0"/><joint name="{side}_hip_y" axis="0 1 0"/>
  <geom fromto="0 0 -0.05 0 0 -0.35"/>
  <body name="{side}_shin" pos="0 0 -0.4">
    <joint name="{side}_knee" axis="0 1 0" range="-5 140"/><geom fromto="0 0 -0.05 0 0 -0.35"/>
  </body>
</body>
<body name="{side}_upper_arm" pos="0 {wide} 0.2">
  <joint name="{side}_shoulder_x" axis="1 0 0"/><joint name="{side}_shoulder_y" axis="0 1 0"/>
  <geom fromto="0 0 0 0 0 -0.22" size="0.04"/>
  <body name="{side}_forearm" pos="0 0 -0.27">
    <joint name="{side}_elbow" axis="0 1 0"/><geom fromto="0 0 -0.04 0 0 -0.22" size="0.03"/>
  </body>
</body>"""
HUMANOID = f"""<mujoco>
<default>
  <joint damping="0.5" armature="0.01" range="-80 80"/>
  <geom type="capsule" size="0.05" contype="1" conaffinity="0"/>
</default>
<worldbody>
  <geom name="floor" type="plane" size="5 5 1" conaffinity="1"/>
  <body name="torso" pos="0 0 1.5" euler="5 20 0">
    <freejoint/><geom fromto="0 0 -0.15 0 0 0.15" size="0.12"/>
    <geom type="sphere" pos="0 0 0.38" size="0.1"/>
    {LIMBS.format(side="left", y=0.09, wide=0.2)}{LIMBS.format(side="right", y=-0.09, wide=-0.2)}
  </body>
</worldbody>
</mujoco>"""


def test_it_flies_as_in_mujoco_and_comes_to_lie_on_the_floor(tmp_path):
    (file := tmp_path / "humanoid.xml").write_text(HUMANOID)
    (state, params), model = dp.load(file), smooth_model(file)
    data, joints = mujoco.MjData(model), list(coordinates(model, state))
    data.qvel[6:] = np.linspace(0.5, 2.0, len(joints))
    state = dp.reset(state, params, {f"{name}_rate": data.qvel[dof] for name, _, dof in joints})
    names = [name for name, *_ in joints]
    path = dp.rollout(state, params, 720, record=[*names, "torso.position", "energy"])

    mujoco.mj_step(model, data, 48 * 20)
    assert_allclose([path[name][48] for name in names], data.qpos[7:], atol=2e-3)
    assert_allclose(path["torso.position"][48], data.qpos[:3], atol=1e-3)

    assert not path.final["diverged"]
    assert path["energy"].max() <= path["energy"][0] * 1.001
    assert 0.11 < path["torso.position"][-1, 2] < 0.3


def test_its_limbs_do_not_pass_through_each_other(tmp_path):
    """Random torques drive it while it falls over. MuJoCo measures the gaps in each pose."""
    text = HUMANOID.replace('conaffinity="0"', 'conaffinity="1"')
    (file := tmp_path / "humanoid.xml").write_text(text)
    (state, params), model = dp.load(file), mujoco.MjModel.from_xml_string(text)
    assert params._static.find(ContactSystem).structure.near_group
    names, random = [name for name, *_ in coordinates(model, state)], np.random.default_rng(0)
    vary = {
        name.replace(".angle", ".torque"): random.normal(0, 10, (64, 4)).repeat(90, 1)
        for name in names
    }
    path = jax.device_get(dp.rollout_batch(state, params, vary=vary, record=names))
    assert not path.final["diverged"].any() and not path.final["overflow"].any()

    data, gaps = mujoco.MjData(model), {}
    for angles in np.stack([path[name] for name in names], -1).reshape(-1, len(names)):
        data.qpos[7:] = angles  # the torso stays where it starts, clear of the floor
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        for pair, gap in zip(map(tuple, data.contact.geom), data.contact.dist, strict=True):
            gaps[pair] = min(gap, gaps.get(pair, 0.0))
    assert len(gaps) > 8  # more pairs have touched than there are slots
    assert min(gaps.values()) > -3e-3
