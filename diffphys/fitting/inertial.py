"""A body's ten inertial parameters, in coordinates at which it is always physically consistent.

The coordinates scale the mass of the scene's own body, move it, and stretch and shear it. That is
the log-Cholesky parameterisation of the pseudo-inertia (Rucker and Wensing 2022). The mass stays
positive, and the principal moments keep the triangle inequality.
"""

from typing import Any

import numpy as np

from diffphys.scene.errors import DiffphysError
from diffphys.scene.state import Params

SUFFIX = ".inertial"
SHAPES = {"mass": (), "center_of_mass": (3,), "inertia": (3, 3)}
UPPER = np.triu_indices(3)
MIN_VARIANCE = 0.01
"""The scene's body is taken to spread along each axis by at least this fraction of its largest
variance. A rod or a plate could otherwise never become thicker."""


class InertialCoordinates:
    """Maps ten numbers to a body's mass properties. At zero they are the scene's.

    The first number is the logarithm of the factor on the mass. The next three move the centre of
    mass, in root mean square radii. The last six are an upper triangular deformation, whose
    diagonal holds the logarithms of the factors on the variances.
    """

    def __init__(self, params: Params, body: str) -> None:
        self.shapes = {f"{body}.{field}": shape for field, shape in SHAPES.items()}
        if any(n not in params or params._shape(n) != shape for n, shape in self.shapes.items()):
            raise DiffphysError(
                f'"{body}" must be a body that was given a mass, a center_of_mass and a 3 x 3 '
                "inertia. diffphys.read gives those that follow from its shape."
            )
        self.mass, self.center, inertia = (np.asarray(params[n], float) for n in self.shapes)
        variances, axes = np.linalg.eigh((np.trace(inertia) / 2 * np.eye(3) - inertia) / self.mass)
        variances = np.maximum(variances, MIN_VARIANCE * variances.max())
        self.root = (axes * np.sqrt(variances)) @ axes.T
        """The square root of the covariance of the body's mass, in m."""
        self.radius = np.sqrt(variances.sum())

    @property
    def labels(self) -> list[str]:
        """The names of the ten numbers that `independent` gives."""
        mass, center, inertia = self.shapes
        entries = (f"{inertia}[{i}][{j}]" for i, j in zip(*UPPER, strict=True))
        return [mass, *(f"{center}[{i}]" for i in range(3)), *entries]

    def values(self, numbers: Any, xp: Any = np) -> dict[str, Any]:
        """The parameters by name, for rows of ten numbers. `xp` is NumPy or `jax.numpy`."""
        mass = self.mass * xp.exp(numbers[..., 0])
        entries = numbers[..., 4:][..., _places()]
        deformation = xp.where(np.eye(3, dtype=bool), xp.exp(entries / 2), xp.triu(entries) / 2)
        root = self.root @ deformation
        moments = mass[..., None, None] * (root @ root.swapaxes(-1, -2))
        inertia = xp.trace(moments, axis1=-2, axis2=-1)[..., None, None] * np.eye(3) - moments
        center = self.center + self.radius * numbers[..., 1:4] / 2
        return dict(zip(self.shapes, (mass, center, inertia), strict=True))

    def independent(self, numbers: np.ndarray) -> np.ndarray:
        """The mass, the centre of mass and the upper triangle of the inertia, as rows of ten."""
        mass, center, inertia = self.values(numbers).values()
        return np.concatenate([mass[..., None], center, inertia[..., *UPPER]], -1)

    def by_name(self, independent: np.ndarray) -> dict[str, np.ndarray]:
        """Ten numbers in the layout of `independent`, in the shapes of the three parameters."""
        arrays = independent[0], independent[1:4], independent[4:][_places()]
        return dict(zip(self.shapes, map(np.asarray, arrays), strict=True))


def _places() -> np.ndarray:
    """For each entry of a symmetric 3 x 3 matrix, its place in the upper triangle."""
    places = np.zeros((3, 3), int)
    places[UPPER] = places.T[UPPER] = range(6)
    return places
