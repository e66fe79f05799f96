"""The values that belong to a scene as a whole."""

import os
from dataclasses import dataclass
from typing import Any

from diffphys.backend import BACKENDS, is_native
from diffphys.scene.errors import DiffphysError
from diffphys.scene.schema import (
    DAMPING,
    DISSIPATION,
    STIFFNESS,
    Choice,
    Count,
    Numbers,
    Record,
    ruled,
    vector,
)

INTEGRATORS = (
    "verlet",
    "explicit_euler",
    "heun",
    "rk4",
    "adams_bashforth",
    "symplectic_euler",
    "implicit_euler",
)
STRUCTURAL = ("dt", "substeps", "sweeps", "restitution_threshold")
"""The numeric settings that are compiled into the program, and so are not parameters."""
BY_IMPULSES = "by impulses that are solved for within Verlet's substep"
"""The part of an error message that says why joints and most contact need the Verlet integrator."""
RIGID_ONLY = (
    "is for rigid bodies alone, as cloth, soft bodies and vehicles have solvers of their own"
)
CONTACT_MODELS_USING = {
    "stiffness": ("penalty", "barrier", "soft", "pyramidal"),
    "damping": ("penalty", "soft", "pyramidal"),
    "dissipation": ("penalty",),
    "margin": ("barrier",),
}
"""For each contact setting, the contact models that use it."""


@dataclass(frozen=True, kw_only=True)
class Settings(Record):
    """The keywords of `build`, and the top-level keys of a scene file."""

    kind = "scene"
    dt: float = ruled(Numbers("s", positive=True), 1 / 240)
    substeps: int = ruled(Count(high=10**6), 4)
    cloth_substeps: int | None = ruled(Count(high=10**6), None)
    gravity: Any = ruled(vector("m/s^2"), (0.0, 0.0, -9.81))
    integrator: str = ruled(Choice(INTEGRATORS), "verlet")
    contact: str = ruled(Choice(("impulse", "penalty", "barrier", "soft", "pyramidal")), "impulse")
    contact_budget: int | None = ruled(Count(high=10**7), None)
    sweeps: int | None = ruled(Count(high=10**6), None)
    restitution_threshold: float = ruled(Numbers("m/s", positive=True), 0.05)
    contact_stiffness: float | None = ruled(STIFFNESS, None)
    contact_damping: float | None = ruled(DAMPING, None)
    contact_dissipation: float | None = ruled(DISSIPATION, None)
    contact_margin: float | None = ruled(Numbers("m", positive=True), None)
    gradient_margin: float | None = ruled(Numbers("m", positive=True), None)
    backend: str | None = ruled(Choice(BACKENDS), None)

    def chosen_backend(self) -> str:
        """The backend, "native" or "xla", after resolving "auto" and `DIFFPHYS_BACKEND`."""
        default = os.environ.get("DIFFPHYS_BACKEND") or "auto"
        backend = self.backend or Choice(BACKENDS).check("DIFFPHYS_BACKEND", default)
        if backend == "native" and not is_native(backend):
            raise DiffphysError(
                'backend is "native", which needs JAX to run on the CPU under Linux or macOS. '
                'Set JAX_PLATFORMS=cpu, or use backend="auto".'
            )
        return "native" if is_native(backend) else "xla"

    def require_verlet(self, reason: str, remedy: str) -> None:
        """Raise an error if the integrator is one of those that only sum forces."""
        if self.integrator != "verlet":
            raise DiffphysError(
                f'integrator="{self.integrator}" {reason}. {remedy}, or leave integrator as '
                '"verlet".'
            )

    def _check_together(self) -> None:
        self.check_used(self, "contact_")

    def check_used(self, record: Record, prefix: str = "") -> None:
        """Raise an error if the record has a value that this contact model would ignore."""
        for field, models in CONTACT_MODELS_USING.items():
            if self.contact not in models and getattr(record, prefix + field, None) is not None:
                raise DiffphysError(
                    f'{prefix}{field} would do nothing. Set contact="{models[0]}" to use it.'
                )
