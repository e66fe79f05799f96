"""The base of environments, Gymnasium's interface and the trainer, on a puck."""

import subprocess
import sys
import warnings

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose
from support.puck import DT, MASS, Puck, least_cost

import diffphys as dp
from diffphys import envs

KEY = jax.random.key(0)


def test_an_action_is_clipped_and_repeated_and_has_its_gradient():
    env = Puck()
    start = env.reset(KEY)
    after = jax.vmap(env.step, (None, 0))(start, jnp.array([[3.0], [100.0]]))
    assert (env.observation_size, env.action_size, env.dt) == (2, 1, DT)
    assert_allclose(after.obs[:, 1], np.array([3, 8]) * DT / MASS, rtol=1e-5)
    slope = jax.grad(lambda action: env.step(start, action).obs[0])(jnp.ones(1))
    assert_allclose(slope, DT**2 / (2 * MASS), rtol=1e-4)


def test_a_step_keeps_the_structure_and_the_entries_that_braxs_wrappers_add():
    env = Puck()
    state = env.reset(KEY)
    state = state.replace(info=state.info | {"steps": jnp.ones(())})
    after = env.step(state, jnp.ones(1))
    chex.assert_trees_all_equal_shapes_and_dtypes(state, after)
    assert after.info["steps"] == 1


def test_a_parameter_is_drawn_for_each_episode_and_a_disturbance_for_each_step():
    env = Puck(randomise={"puck.mass": (1, 3)}, disturb={"puck.force": ((0, 2, 0), (0, 4, 0))})
    step = jax.jit(jax.vmap(env.step, (0, None)))
    first = step(jax.vmap(env.reset)(jax.random.split(KEY, 200)), jnp.ones(1))
    mass, second = first.info["randomised"]["puck.mass"], step(first, jnp.ones(1))
    assert 1 <= mass.min() < 1.1 and 2.9 < mass.max() <= 3
    assert_allclose(second.obs[:, 1], 2 * DT / mass, rtol=1e-5)
    speeds = [own.pipeline_state["puck.velocity[1]"] for own in (first, second)]
    pushes = np.diff(speeds, axis=0, prepend=0) * mass / DT
    assert 1.999 < pushes.min() < 2.1 and 3.9 < pushes.max() < 4.001
    assert abs(np.corrcoef(pushes)[0, 1]) < 0.2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Puck({"puck.forc": (0, 1)}), 'no control "puck.forc". Did you mean "puck.force"'),
        (lambda: Puck({"puck.force": (1, 0)}), r'range of "puck.force" is \(1, 0\)'),
        (lambda: Puck({"puck.force": 1.0}), r"must be \(low, high\)"),
        (lambda: Puck(randomise={"puck.mas": (1, 2)}), 'Did you mean "puck.mass"'),
        (lambda: Puck().step(Puck().reset(KEY), np.ones((4, 1))), r"use jax.vmap\(env.step\)"),
        (lambda: envs.make("hoper"), 'Did you mean "hopper"'),
        (lambda: envs.train(Puck(), "unused", step=1), 'Did you mean "steps"'),
        (lambda: envs.load_policy("nowhere"), "nowhere: cannot be read"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(dp.DiffphysError, match=message):
        call()


def test_it_passes_gymnasiums_check():
    with warnings.catch_warnings(action="ignore"):  # about bounds that are not -1 and 1
        check_env(envs.to_gymnasium(Puck()), skip_render_check=True)


def test_a_vector_environment_restarts_a_world_in_the_step_after_its_end():
    batch = envs.to_gymnasium(Puck(), 2)
    first, _ = batch.reset(seed=1)
    assert_allclose(batch.reset(seed=1)[0], first)
    steps = [batch.step(np.array([[8.0], [0.0]])) for _ in range(42)]
    obs, rewards, terminated, truncated = (np.array(own) for own in [*zip(*steps, strict=True)][:4])
    failure = int(np.sqrt((30 - first[0, 0]) * MASS / 4) / DT)
    assert np.argwhere(terminated).tolist() == [[failure, 0]]
    assert np.argwhere(truncated[:, 1]).tolist() == [[39]]
    assert obs[failure + 1, 0, 1] == rewards[failure + 1, 0] == 0 and obs[40, 1, 0] != first[1, 0]
    assert obs[-1] in batch.observation_space


def test_importing_diffphys_does_not_import_gymnasium():
    code = "import sys, diffphys; sys.exit('gymnasium' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.slow
@pytest.mark.optimised
def test_training_nears_the_linear_quadratic_optimum_and_resumes_exactly(tmp_path, monkeypatch):
    env, options = Puck(), {"steps": 200_000, "worlds": 32, "horizon": 16}
    policy = envs.train(env, tmp_path / "whole", **options)
    assert -envs.evaluate(env, policy, 4096).mean() == pytest.approx(least_cost(), rel=0.1)

    calls = iter(range(5))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(envs.training, "_write_curve", lambda *_: next(calls))
        envs.train(env, tmp_path / "parts", **options)
    with pytest.raises(dp.DiffphysError, match="is from a run with seed = 0"):
        envs.train(env, tmp_path / "parts", **options, seed=1)
    chex.assert_trees_all_equal(envs.train(env, tmp_path / "parts", **options), policy)
    whole, parts = (
        np.loadtxt(tmp_path / own / "curve.csv", delimiter=",", skiprows=1)
        for own in ("whole", "parts")
    )
    assert whole[:, [0, 2]].tolist() == parts[:, [0, 2]].tolist()


@pytest.mark.slow
def test_policies_are_judged_in_the_evaluation_environment(tmp_path):
    pushed, short = Puck(disturb={"puck.force[0]": (20, 30)}), Puck(episode_length=1)
    envs.train(pushed, tmp_path, evaluation_env=short, steps=64, worlds=8, horizon=4)
    # One step costs the start's square, at most 1, and what an untrained policy's action costs.
    assert (np.loadtxt(tmp_path / "curve.csv", delimiter=",", skiprows=1)[:, 2] > -1).all()
