"""Environments for learning control, and a trainer that uses the gradients of the physics."""

from diffphys.envs.base import Env, EnvState
from diffphys.envs.evaluation import evaluate
from diffphys.envs.extras import to_gymnasium
from diffphys.envs.policy import Policy, load_policy
from diffphys.envs.tasks import make
from diffphys.envs.training import train

__all__ = ["Env", "EnvState", "Policy", "evaluate", "load_policy", "make", "to_gymnasium", "train"]
