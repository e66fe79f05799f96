"""An environment behind Gymnasium's interfaces. Importing this module imports Gymnasium."""

from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from diffphys.envs.base import Env, EnvState, restarted


class SingleEnv(gymnasium.Env[np.ndarray, np.ndarray]):
    def __init__(self, env: Env) -> None:
        self.observation_space, self.action_space = _spaces(env)
        self._env, self._reset, self._step = env, jax.jit(env.reset), jax.jit(env.step)
        self._state: EnvState | None = None
        self._age = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        self._state, self._age = self._reset(_key(self.np_random)), 0
        return np.array(self._state.obs, np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Any]:
        state = self._state = self._step(_begun(self._state), action)
        self._age += 1
        truncated = self._age >= self._env.episode_length
        return np.array(state.obs, np.float32), float(state.reward), bool(state.done), truncated, {}


class BatchEnv(VectorEnv[np.ndarray, np.ndarray, np.ndarray]):
    """A world whose episode has ended is reset by the next step, as is Gymnasium's default."""

    def __init__(self, env: Env, worlds: int) -> None:
        self.num_envs, self.metadata = worlds, {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space, self.single_action_space = _spaces(env)
        self.observation_space, self.action_space = (batch_space(s, worlds) for s in _spaces(env))
        self._env, self._step = env, jax.jit(jax.vmap(env.step))
        self._reset = jax.jit(lambda key: jax.vmap(env.reset)(jax.random.split(key, worlds)))
        self._state: EnvState | None = None
        self._ages, self._ended = np.zeros(worlds, int), np.zeros(worlds, bool)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        self._state, self._ages[:], self._ended[:] = self._reset(_key(self.np_random)), 0, False
        return np.array(self._state.obs, np.float32), {}

    def step(self, actions: np.ndarray) -> tuple[Any, ...]:
        state = self._step(_begun(self._state), actions)
        if self._ended.any():
            state = _restarted(self._ended, self._reset(_key(self.np_random)), state)
        self._state, self._ages = state, np.where(self._ended, 0, self._ages + 1)
        terminated, truncated = np.array(state.done, bool), self._ages >= self._env.episode_length
        self._ended = terminated | truncated
        return np.array(state.obs, np.float32), np.array(state.reward), terminated, truncated, {}


_restarted = jax.jit(restarted)


def _spaces(env: Env) -> tuple[Box, Box]:
    bounds = env.action_low.astype(np.float32), env.action_high.astype(np.float32)
    return Box(-np.inf, np.inf, (env.observation_size,)), Box(*bounds)


def _key(random: np.random.Generator) -> jax.Array:
    return jax.random.key(random.integers(2**31))


def _begun(state: EnvState | None) -> EnvState:
    if state is None:
        raise gymnasium.error.ResetNeeded("Call reset before the first step.")
    return state
