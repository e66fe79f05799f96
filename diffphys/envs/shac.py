"""One iteration of short-horizon actor-critic (SHAC; Xu et al. 2022).

The actor follows the gradient, through the physics, of the discounted rewards of a short run plus
the critic's value at its end. The critic is then fitted to that run's TD(lambda) returns.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from diffphys.envs.base import Env, EnvState, restarted
from diffphys.envs.networks import Weights, apply_network, initial_weights
from diffphys.envs.policy import Policy
from diffphys.scene.schema import Count, Numbers, Record, ruled
from diffphys.scene.state import State

ACTOR_LAYERS, CRITIC_LAYERS = (128, 64), (128, 128)
TD_LAMBDA = 0.95
CRITIC_STEPS, CRITIC_BATCH = 16, 512
"""The critic's updates in an iteration, and the samples in each."""
TARGET_RATE = 0.5
FIRST_NOISE, LAST_NOISE = 0.4, 0.15
"""The standard deviation of the exploration, before an action is squashed into its range."""
SATURATION_COST = 1e-3
"""The weight of the squared output of the actor's network, which keeps it from growing unseen."""
MAX_GRADIENT_RATIO = 3.0
"""In each step, a world's gradient is clipped to this many times the median of all worlds."""


@dataclass(frozen=True, kw_only=True)
class Hyperparameters(Record):
    """The keywords of `train`."""

    kind = "train"
    steps: int = ruled(Count(high=10**12), 2_000_000)
    seed: int = ruled(Count(0, 2**31 - 1), 0)
    worlds: int = ruled(Count(high=10**6), 64)
    horizon: int = ruled(Count(high=10**4), 32)
    discount: float = ruled(Numbers(low=0, high=0.9999), 0.99)
    learning_rate: float = ruled(Numbers(positive=True), 2e-3)

    @property
    def iterations(self) -> int:
        return max(self.steps // (self.worlds * self.horizon), 1)


class Learner(NamedTuple):
    policy: Policy
    critic: Weights
    target: Weights
    """A moving average of the critic."""
    moments: tuple[Any, Any]
    """The states of the actor's and the critic's optimisers."""
    worlds: EnvState
    ages: Array
    """The steps that each world's episode has lasted."""
    key: Array
    iteration: Array


class Step(NamedTuple):
    obs: Array
    reward: Array
    alive: Array
    """0 if the episode has failed in this step."""
    goes_on: Array
    """0 if the episode has failed, or was cut short."""
    next_obs: Array


@dataclass(frozen=True)
class Shac:
    env: Env
    options: Hyperparameters

    def start(self) -> Learner:
        env, worlds, size = self.env, self.options.worlds, self.env.observation_size
        key, *keys = jax.random.split(jax.random.PRNGKey(self.options.seed), 4)
        actor = initial_weights(keys[0], (size, *ACTOR_LAYERS, env.action_size))
        critic = initial_weights(keys[1], (size, *CRITIC_LAYERS, 1))
        bounds = jnp.asarray(env.action_low, float), jnp.asarray(env.action_high, float)
        first = jax.vmap(env.reset)(jax.random.split(keys[2], worlds))
        policy = Policy(actor, first.obs.mean(0), jnp.ones(size), *bounds)
        moments = self._optimiser(1).init(actor), self._optimiser(CRITIC_STEPS).init(critic)
        ages = jnp.arange(worlds) * env.episode_length // worlds  # so that they end one by one
        return Learner(policy, critic, critic, moments, first, ages, key, jnp.zeros((), int))

    def improve(self, old: Learner) -> Learner:
        key, of_run, of_critic = jax.random.split(old.key, 3)
        weights = old.policy.weights
        slope, (worlds, ages, run) = jax.grad(self._loss, has_aux=True)(weights, old, of_run)
        change, of_actor = self._optimiser(1).update(slope, old.moments[0], weights)
        policy = replace(old.policy, weights=optax.apply_updates(weights, change))
        policy = _with_statistics(policy, run.obs, old.iteration)
        critic, moments = self._fitted_critic(old, run, of_critic)
        target = optax.incremental_update(critic, old.target, TARGET_RATE)
        return Learner(
            policy, critic, target, (of_actor, moments), worlds, ages, key, old.iteration + 1
        )

    def _optimiser(self, updates: int) -> Any:
        """For a network that has so many updates in each iteration."""
        rate = self.options.learning_rate
        schedule = optax.linear_schedule(rate, rate / 50, self.options.iterations * updates)
        adam = optax.adamw(schedule, b1=0.7, b2=0.95, weight_decay=1e-2)
        return optax.chain(optax.zero_nans(), optax.clip_by_global_norm(1.0), adam)

    def _value(self, critic: Weights, policy: Policy, obs: Array) -> Array:
        """The network's output is the value times (1 - discount), which is a mean reward."""
        return apply_network(critic, policy.normalised(obs))[..., 0] / (1 - self.options.discount)

    def _loss(self, weights: Weights, learner: Learner, key: Array) -> tuple[Array, Any]:
        policy = replace(learner.policy, weights=weights)
        (worlds, ages), run = self._run(policy, learner, key)
        returns = self._returns(run, self._value(learner.target, policy, run.next_obs), 1.0)
        # An episode that begins within the run counts from its own first step.
        firsts = jnp.concatenate([jnp.ones_like(run.reward[:1]), 1 - run.goes_on[:-1]])
        outputs = apply_network(weights, policy.normalised(jax.lax.stop_gradient(run.obs)))
        loss = SATURATION_COST * (outputs**2).mean() - (returns * firsts).mean()
        return loss, (worlds, ages, run)

    def _run(self, policy: Policy, learner: Learner, key: Array) -> tuple[Any, Step]:
        """Go on for one horizon. Returns the worlds with their ages, and the steps taken."""
        env, options, (of_starts, of_noise) = self.env, self.options, jax.random.split(key)
        starts = jax.vmap(env.reset)(jax.random.split(of_starts, options.worlds))
        noises = jax.random.normal(of_noise, (options.horizon, options.worlds, env.action_size))
        noises *= FIRST_NOISE + (LAST_NOISE - FIRST_NOISE) * learner.iteration / options.iterations

        def step(carry: tuple[EnvState, Array], noise: Array) -> tuple[Any, Step]:
            worlds, ages = carry
            state, action = _clip_gradients(worlds.pipeline_state, policy.action(worlds.obs, noise))
            after = jax.vmap(env.step)(worlds.replace(pipeline_state=state), action)
            ended = (after.done > 0.5) | (ages + 1 >= env.episode_length)
            taken = Step(worlds.obs, after.reward, 1 - after.done, 1.0 - ended, after.obs)
            return (restarted(ended, starts, after), jnp.where(ended, 0, ages + 1)), taken

        return jax.lax.scan(step, (learner.worlds, learner.ages), noises)

    def _returns(self, run: Step, values: Array, td_lambda: float) -> Array:
        """The lambda-return of each step, given the value of the state that follows it."""

        def earlier(later: Array, own: tuple[Step, Array]) -> tuple[Array, Array]:
            step, value = own
            future = value + td_lambda * step.goes_on * (later - value)
            total = step.reward + self.options.discount * step.alive * future
            return total, total

        return jax.lax.scan(earlier, values[-1], (run, values), reverse=True)[1]

    def _fitted_critic(self, learner: Learner, run: Step, key: Array) -> tuple[Weights, Any]:
        policy, optimiser = learner.policy, self._optimiser(CRITIC_STEPS)
        values = self._value(learner.target, policy, run.next_obs)
        targets = self._returns(run, values, TD_LAMBDA).ravel()
        obs = run.obs.reshape(len(targets), -1)

        def loss(critic: Weights, rows: Array) -> Array:
            errors = self._value(critic, policy, obs[rows]) - targets[rows]
            return ((errors * (1 - self.options.discount)) ** 2).mean()

        def descend(carry: tuple[Weights, Any], rows: Array) -> tuple[Any, None]:
            critic, moments = carry
            change, moments = optimiser.update(jax.grad(loss)(critic, rows), moments, critic)
            return (optax.apply_updates(critic, change), moments), None

        batches = jax.random.randint(key, (CRITIC_STEPS, CRITIC_BATCH), 0, len(targets))
        return jax.lax.scan(descend, (learner.critic, learner.moments[1]), batches)[0]


def _with_statistics(policy: Policy, obs: Array, iteration: Array) -> Policy:
    """Update the running mean and standard deviation of the observations."""
    share, obs = 1 / (iteration + 1), obs.reshape(-1, obs.shape[-1])
    shift = obs.mean(0) - policy.mean
    variance = (1 - share) * (policy.scale**2 + share * shift**2) + share * (obs.var(0) + 1e-4)
    return replace(policy, mean=policy.mean + share * shift, scale=jnp.sqrt(variance))


@jax.custom_vjp
def _clip_gradients(state: State, action: Array) -> tuple[State, Array]:
    """The identity, except in reverse mode. A world's gradient is measured by its action's."""
    return state, action


def _clip_backward(_: None, cotangents: tuple[State, Array]) -> tuple[State, Array]:
    norms = jnp.linalg.norm(cotangents[1], axis=1)
    limit = MAX_GRADIENT_RATIO * jnp.nanmedian(norms)
    scale = jnp.where(norms > limit, limit / norms, 1.0)

    def clipped(own: Array, scale: Array, norm: Array) -> Array:
        return jnp.where(jnp.isfinite(norm), own * scale, 0.0)

    return jax.tree.map(lambda leaf: jax.vmap(clipped)(leaf, scale, norms), cotangents)


_clip_gradients.defvjp(lambda *given: (given, None), _clip_backward)
