"""Brax's own trainer, on an environment of a user's own."""

import jax
import jax.numpy as jnp
import pytest
from support.puck import Puck, least_cost


@pytest.mark.slow
@pytest.mark.optimised
def test_braxs_ppo_trains_on_it(monkeypatch):
    from brax.training.agents.ppo.train import train

    def replicated(tree, devices):
        return jax.tree.map(lambda leaf: jnp.stack([leaf] * len(devices)), tree)

    monkeypatch.setitem(vars(jax), "device_put_replicated", replicated)  # jax 0.10 has removed it
    options = {"num_envs": 64, "batch_size": 16, "num_minibatches": 4, "learning_rate": 1e-3}
    options |= {"discounting": 0.95, "deterministic_eval": True, "num_eval_envs": 1024}
    *_, metrics = train(Puck(), 200_000, 1, episode_length=40, **options)
    # A puck that is left alone costs 40 / 3, which is four times the least.
    assert -metrics["eval/episode_reward"] < 1.5 * least_cost()
