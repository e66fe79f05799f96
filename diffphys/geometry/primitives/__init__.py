"""The convex shapes that a few lengths describe. Importing one registers it."""

# isort: off
from diffphys.geometry.primitives.sphere import Sphere
from diffphys.geometry.primitives.capsule import Capsule
from diffphys.geometry.primitives.box import Box
from diffphys.geometry.primitives.cylinder import Cylinder
from diffphys.geometry.primitives.ellipsoid import Ellipsoid

__all__ = ["Box", "Capsule", "Cylinder", "Ellipsoid", "Sphere"]
