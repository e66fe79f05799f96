"""Domain randomisation (Tobin et al. 2017) for the tasks whose policies are brittle without it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from diffphys.envs.locomotion import Locomotion

RANDOMISED = ("armature", "damping", "limit_time_constant", "friction", "gain")
SPREAD = 0.2
"""Those parameters differ from the model's by up to this fraction."""


@dataclass(frozen=True)
class Robustness:
    push: float
    """The largest random force on the torso along each axis, in N."""
    torque: float
    """The largest random torque on each joint, as a fraction of its motor's gain."""
    healthy: Mapping[int, tuple[float, float]] = field(default_factory=dict)
    """Further ranges of generalised positions, outside which an episode ends."""

    def applied(self, env: Locomotion) -> Locomotion:
        params = env.params
        values = {name: params[name] for name in params if name.partition(".")[2] in RANDOMISED}
        largest: dict[str, Any] = {"torso.force": self.push}
        for link in (name.removesuffix("_motor.input") for name in env.space.input_names):
            largest[f"{link}_joint.torque"] = self.torque * params[f"{link}_motor.gain"]
        return type(env)(
            replace(env.task, healthy={**env.task.healthy, **self.healthy}),
            randomise={n: (own * (1 - SPREAD), own * (1 + SPREAD)) for n, own in values.items()},
            disturb={name: (-own, own) for name, own in largest.items()},
        )


# Without the range of its pitch, a cheetah that has fallen over learns to move on its back.
ROBUSTNESS = {"half_cheetah": Robustness(push=20, torque=0.1, healthy={2: (-0.7, 0.7)})}
