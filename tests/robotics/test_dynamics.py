"""The tools of `JointSpace`, against MuJoCo."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.mujoco_reference import (
    moving_at_random,
    smooth_model,
    to_mujoco_velocities,
)

import diffphys as dp

ARM = """
<body name="upper" pos="0.1 0 0.2" euler="10 20 30" gravcomp="0.4">
  <joint name="yaw" pos="0.02 0 0" damping="0.3" armature="0.01"/>
  <joint name="pitch" axis="0 1 0.2" stiffness="4" springref="20"/>
  <geom type="box" size="0.1 0.04 0.03" pos="0.1 0 0.02"/><site name="from" pos="0 0.1 0.1"/>
  <body name="lower" pos="0.3 0 0.1"><joint name="slide" type="slide" axis="1 1 0" damping="2"/>
    <geom type="box" size="0.05 0.06 0.07" euler="5 0 40"/>
    <body name="hand" pos="0 0.2 0">{wrist}<geom type="box" size="0.02 0.03 0.04" pos="0.02 0 0"/>
      <site name="tool" pos="0.05 0.01 0" euler="0 40 0"/></body></body></body>"""
REST = """
<tendon><fixed name="sum" stiffness="3" damping="0.2" armature="0.02">
    <joint joint="yaw" coef="0.5"/><joint joint="pitch" coef="-1"/></fixed>
  <spatial name="cable" stiffness="20" damping="0.5" springlength="0.1" armature="0.1">
    <site site="from"/><site site="tool"/></spatial></tendon>
<actuator><motor joint="yaw" gear="2"/><position joint="pitch" kp="5" kv="0.1"/>
  <motor tendon="cable"/></actuator>"""
FLOATING = f"""<mujoco><option density="30" viscosity="0.5" wind="1 0 0"/><worldbody>
<body name="base" pos="0 0 1"><freejoint/><geom type="box" size="0.1 0.2 0.05" pos="0.05 0 0.1"/>
{ARM.format(wrist='<joint name="wrist" type="ball" damping="0.001"/>')}</body>
</worldbody>{REST}</mujoco>"""
FIXED = f"<mujoco><worldbody>{ARM.format(wrist='')}</worldbody>{REST}</mujoco>"


def both(folder, text, **settings):
    (path := folder / "robot.xml").write_text(text)
    model, (state, params) = smooth_model(path), dp.load(path, **settings)
    data, state, matrix = moving_at_random(model, state, params)
    return model, data, matrix, dp.JointSpace(params), state, params


@pytest.fixture(scope="module")
def floating(tmp_path_factory):
    return both(tmp_path_factory.mktemp("floating"), FLOATING)


def assert_close(ours, expected):
    assert_allclose(ours, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def test_mass_matrix_is_mujocos(floating):
    model, data, matrix, space, state, params = floating
    full = np.zeros((model.nv, model.nv))
    for column, unit in zip(full, np.eye(model.nv), strict=True):
        mujoco.mj_mulM(model, data, column, unit)
    assert_close(space.mass_matrix(state, params), matrix.T @ full @ matrix)


def test_bias_forces_are_mujocos(floating):
    _, data, matrix, space, state, params = floating
    assert_close(space.bias_forces(state, params), matrix.T @ data.qfrc_bias)


def test_inverse_dynamics_is_mujocos_for_a_batch_of_accelerations(floating):
    model, data, matrix, space, state, params = floating
    wanted = np.random.default_rng(1).normal(0, 5, (2, model.nv))
    for ours, own in zip(space.inverse_dynamics(state, params, wanted), wanted, strict=True):
        data.qacc[:] = matrix @ own
        mujoco.mj_inverse(model, data)
        assert_close(ours, matrix.T @ data.qfrc_inverse)


@pytest.mark.parametrize("name", ["tool", "lower"])
def test_jacobian_is_mujocos(floating, name):
    model, data, matrix, space, state, params = floating
    expected = np.zeros((6, model.nv))
    find, row = (
        (mujoco.mj_jacSite, model.site) if name == "tool" else (mujoco.mj_jacBody, model.body)
    )
    find(model, data, expected[:3], expected[3:], row(name).id)
    assert_close(space.jacobian(state, params, name), expected @ matrix)


def test_pendulums_mass_matrix_and_gravity_torque_have_their_closed_form_gradients():
    bob = dp.Body("bob", None, mass=2.0, inertia=0.1, position=(0.5, 0, 0))
    state, params = dp.build(
        bob, dp.Hinge("pivot", "world", "bob", anchor=(0, 0, 0), axis=(0, 1, 0))
    )
    space = dp.JointSpace(params)

    def terms(mass):
        own = params.replace({"bob.mass": mass})
        return jnp.stack([space.mass_matrix(state, own)[0, 0], space.bias_forces(state, own)[0]])

    assert_allclose(terms(2.0), [2 * 0.25 + 0.1, -2 * 9.81 * 0.5], rtol=1e-5)
    assert_allclose(jax.jacrev(terms)(2.0), [0.25, -9.81 * 0.5], rtol=1e-5)
    worlds = dp.batch(state, params, {"bob.mass": np.array([1.0, 3.0])})
    assert_allclose(space.mass_matrix(*worlds)[:, 0, 0], [0.35, 0.85], rtol=1e-5)
    with pytest.raises(dp.DiffphysError, match='Did you mean "bob"'):
        space.jacobian(state, params, "bbo")


@pytest.mark.slow
@pytest.mark.parametrize("text", [FIXED, FLOATING], ids=["fixed", "floating"])
def test_linearize_is_the_derivative_of_mujocos_finely_stepped_run(tmp_path, text):
    """At the default 4 substeps, the error of the time step is itself 4e-4 for the light hand."""
    model, data, matrix, space, state, params = both(tmp_path, text, substeps=16)
    inputs, count = np.array([0.3, 0.2, -1.0]), model.nv

    def stepped(change):
        own = mujoco.MjData(model)
        own.qpos[:], own.ctrl[:] = data.qpos, inputs + change[2 * count :]
        mujoco.mj_integratePos(model, own.qpos, matrix @ change[:count], 1.0)
        velocity = matrix.T @ data.qvel + change[count : 2 * count]
        own.qvel[:] = to_mujoco_velocities(model, own) @ velocity
        mujoco.mj_step(model, own, 20)
        return own

    def column(unit):
        ahead, behind, moved = stepped(1e-6 * unit), stepped(-1e-6 * unit), np.zeros(count)
        mujoco.mj_differentiatePos(model, moved, 1.0, behind.qpos, ahead.qpos)
        rates = [to_mujoco_velocities(model, own).T @ own.qvel for own in (ahead, behind)]
        return np.r_[to_mujoco_velocities(model, ahead).T @ moved, rates[0] - rates[1]] / 2e-6

    expected = np.stack([column(unit) for unit in np.eye(2 * count + 3)], 1)
    found = np.hstack(space.linearize(state, params, space.control(inputs=inputs)))
    assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
