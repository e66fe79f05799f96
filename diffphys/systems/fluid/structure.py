"""The structure of a scene's fluids, and their materials as arrays."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.math.vectors import Vec3
from diffphys.scene.named_pytree import field_of
from diffphys.scene.state import Params
from diffphys.systems.fluid.kernel import Kernel, wendland
from diffphys.systems.fluid.neighbours import Grid
from diffphys.systems.fluid.parts import MATERIAL

OHNESORGE = 0.3
"""With surface tension, the artificial viscosity also gives one particle this Ohnesorge number.
With less, errors of the curvature set the surface in motion."""


class FluidEntry(NamedTuple):
    name: str
    particles: int
    meets: tuple[bool, ...]
    """For each body and then each plane, whether the fluid meets it."""
    color_by: str


@dataclass(frozen=True)
class FluidStructure:
    """All fluids share one list of particles, in the order of the entries."""

    entries: tuple[FluidEntry, ...]
    spacing: float
    """The edge of a particle's volume, in m."""
    thickness: float | None
    """What a planar fluid's one layer stands for, in m. None in three dimensions."""
    side_walls: int | None
    """The row of the body whose side walls drag on a planar fluid, or -1 for the world."""
    has_surface_tension: bool
    grid: Grid
    blocks: int
    """How often in a substep of the bodies the walls and the neighbours are looked at again."""
    block_length: int
    """The fluid's substeps in each block."""

    @property
    def axes(self) -> tuple[int, ...]:
        return (0, 2) if self.thickness else (0, 1, 2)

    @property
    def kernel(self) -> Kernel:
        return wendland(len(self.axes))

    @property
    def volume(self) -> float:
        """That of one particle, in m^3."""
        return self.spacing**2 * (self.thickness or self.spacing)

    @property
    def smoothing_length(self) -> float:
        return self.kernel.support / 2 * self.spacing

    @property
    def substeps(self) -> int:
        return self.blocks * self.block_length

    def components(self, vector: Vec3) -> list[Array]:
        """A vector's components along the fluid's axes."""
        return [vector.array[axis] for axis in self.axes]

    def vector(self, components: list[Array]) -> Vec3:
        x, *_, z = components
        return Vec3.of(x, 0.0, z) if self.thickness else Vec3.of(*components)

    def in_plane(self, vector: Vec3) -> Vec3:
        return Vec3.of(vector.x, 0.0, vector.z) if self.thickness else vector

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self.entries]

    @property
    def owners(self) -> np.ndarray:
        """The number of each particle's fluid."""
        return np.repeat(np.arange(len(self.entries)), [entry.particles for entry in self.entries])

    @property
    def slices(self) -> list[slice]:
        ends = np.cumsum([entry.particles for entry in self.entries]).tolist()
        return list(map(slice, [0, *ends], ends))


class Material(NamedTuple):
    """The fields of `Fluid`, each with a row for each fluid, or a value for each particle."""

    density: Array
    viscosity: Array
    surface_tension: Array
    sound_speed: Array
    artificial_viscosity: Array

    @classmethod
    def of(cls, structure: FluidStructure, params: Params) -> "Material":
        """From params whose worlds are last."""
        return cls(*(field_of(params, structure.names, field) for field in MATERIAL))

    @property
    def bulk_modulus(self) -> Array:
        return self.density * self.sound_speed**2

    def of_particles(self, structure: FluidStructure) -> "Material":
        """The values of one world's particles. A lone fluid keeps one value for all."""
        if len(structure.entries) == 1:
            return self
        return Material(*(own[structure.owners] for own in self))

    def added_viscosity(self, structure: FluidStructure) -> Array:
        """The dynamic viscosity that the artificial term adds, in Pa s.

        Alone it would be alpha rho h c / (2 (d + 2)) in d dimensions (Monaghan 2005). The total is
        the root of the sum of the squares of that and the physical viscosity.
        """
        length = structure.smoothing_length / (2 * len(structure.axes) + 4)
        alone = self.artificial_viscosity * self.density * self.sound_speed * length
        if structure.has_surface_tension:
            alone += OHNESORGE * jnp.sqrt(
                self.density * self.surface_tension * structure.spacing + 1e-12
            )
        return alone**2 / (jnp.sqrt(alone**2 + self.viscosity**2 + 1e-20) + self.viscosity)
