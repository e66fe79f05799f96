"""An environment of a user's own: a puck that is pushed towards the origin."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import solve_discrete_are

import diffphys as dp
from diffphys import envs

DT, MASS, COST = 0.1, 2.0, 0.05
SCENE = dp.build(dp.Body("puck", dp.Sphere(0.1), mass=MASS), gravity=(0, 0, 0), dt=DT / 2)


class Puck(envs.Env):
    def __init__(self, actions=None, **options):
        options = {"action_repeat": 2, "episode_length": 40} | options
        super().__init__(*SCENE, actions or {"puck.force[0]": (-8, 8)}, **options)

    def start(self, key, params):
        return dp.reset(
            self.state, params, {"puck.position[0]": jax.random.uniform(key, minval=-1)}
        )

    def observe(self, state, params, action):
        return jnp.array([state["puck.position[0]"], state["puck.velocity[0]"]])

    def reward(self, before, after, params, action):
        return -(before["puck.position[0]"] ** 2) - COST * action[0] ** 2

    def failed(self, state, params):
        return jnp.abs(state["puck.position[0]"]) > 30


def least_cost():
    """The start is uniform between -1 and 1, so its mean square is 1/3."""
    a, b = np.array([[1, DT], [0, 1]]), np.array([[DT**2 / 2], [DT]]) / MASS
    return solve_discrete_are(a, b, np.diag([1.0, 0]), [[COST]])[0, 0] / 3
