"""The built-in tasks, against Gymnasium's own."""

import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.reference import ROOT
from typer.testing import CliRunner

import diffphys as dp
from diffphys import envs
from diffphys.cli.main import app

pytestmark = pytest.mark.slow
NO_FORCES = {"include_cfrc_ext_in_observation": False, "contact_cost_weight": 0.0}
PEERS = {
    "cartpole": ("InvertedPendulum-v5", {}),
    "hopper": ("Hopper-v5", {}),
    "walker": ("Walker2d-v5", {}),
    "half_cheetah": ("HalfCheetah-v5", {}),
    "ant": ("Ant-v5", NO_FORCES),
    "humanoid": ("Humanoid-v5", NO_FORCES),
}


def as_in(peer, env):
    """The scene's state with the peer's coordinates."""
    positions, velocities = peer.data.qpos.copy(), peer.data.qvel.copy()
    if len(positions) > len(velocities):
        velocities[3:6] = dp.rotations.rotate(positions[3:7], velocities[3:6])
    return env.space.set(env.state, positions, velocities)


@pytest.mark.parametrize("task", PEERS)
def test_observations_rewards_and_ends_are_gymnasiums_along_its_run(task):
    env, peer = envs.make(task), gymnasium.make(PEERS[task][0], **PEERS[task][1]).unwrapped
    assert env.dt == pytest.approx(peer.dt)
    assert_allclose(
        [env.action_low, env.action_high], [peer.action_space.low, peer.action_space.high]
    )
    peer.reset(seed=0)
    peer.action_space.seed(0)
    after = as_in(peer, env)
    for _ in range(40):
        before, action = after, peer.action_space.sample()
        _, reward, ended, *_ = peer.step(action)
        peer.set_state(peer.data.qpos.copy(), peer.data.qvel.copy())  # its derived values lag
        after = as_in(peer, env)
        assert_allclose(
            env.observe(after, env.params, action), peer._get_obs(), rtol=1e-3, atol=2e-3
        )
        assert env.reward(before, after, env.params, action) == pytest.approx(reward, abs=0.15)
        assert env.failed(after, env.params) == ended


def test_a_limp_hopper_lands_as_in_gymnasium():
    env, peer = envs.make("hopper"), gymnasium.make("Hopper-v5").unwrapped
    peer.reset(seed=0)
    state = env.reset(jax.random.key(0)).replace(pipeline_state=as_in(peer, env))
    step, action = jax.jit(env.step), np.array([0.05, 0.05, 0.0])
    for _ in range(40):
        state, (expected, *_) = step(state, action), peer.step(action)
        assert_allclose(state.obs[:5], expected[:5], atol=0.01)


def test_a_stored_policy_hops_here_and_in_gymnasium():
    policy, peer = envs.load_policy(ROOT / "tests/format_1"), gymnasium.make("Hopper-v5")
    obs, total, ended = peer.reset(seed=0)[0], 0.0, False
    while not ended:
        obs, reward, failed, cut_short, _ = peer.step(np.asarray(policy(obs)))
        total, ended = total + reward, failed or cut_short
    assert total > 1500
    assert envs.evaluate(envs.make("hopper"), policy).mean() > 2500


@pytest.mark.optimised
def test_the_command_trains_the_cloths_lift_and_writes_its_files(tmp_path):
    command = ["train", "cloth_lift", "--out", str(tmp_path), "--steps", "120000"]
    assert CliRunner().invoke(app, command).exit_code == 0
    assert {"curve.csv", "curve.png", "policy.html"} < {file.name for file in tmp_path.iterdir()}
    env = envs.make("cloth_lift")
    # With a reward of 1 less the distance, the centre is then within 0.25 m on average.
    assert envs.evaluate(env, envs.load_policy(tmp_path)).mean() > 0.75 * env.episode_length
