"""Finding the mesh files that a robot's file refers to, including ROS "package://" paths."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from diffphys.geometry.hulls import FLAT, hull_corners
from diffphys.geometry.mesh_files import SUFFIXES, read_mesh
from diffphys.geometry.meshes import ConvexHull
from diffphys.scene.errors import DiffphysError, quoted

PACKAGE = "package://"
THICKNESS = 1e-3
"""What a flat mesh is thickened to, as a fraction of its width."""


@dataclass
class MeshSearch:
    folder: Path
    packages: Mapping[str, Any]
    skip_missing: bool
    skipped: list[str] = field(default_factory=list)

    def find(self, name: str, suffixes: Sequence[str] = SUFFIXES) -> Path | None:
        found = (path for path in self._tried(name) if path.is_file())
        return next((path for path in found if path.suffix.lower() in suffixes), None)

    def require(self, name: str, suffixes: Sequence[str] = SUFFIXES) -> Path | None:
        """The path of a mesh that the physics needs, or None if it is missing and is skipped."""
        if path := self.find(name, suffixes):
            return path
        if self.skip_missing:
            self.skipped.append(name)
            return None
        exists = any(path.is_file() for path in self._tried(name))
        fault = (
            f"is not one of {quoted(suffixes)}"
            if exists
            else f"was not found at {quoted(self._tried(name))}"
        )
        where = "packages={name: folder}, or " * name.startswith(PACKAGE)
        raise DiffphysError(
            f'the mesh "{name}" {fault}. Give {where}skip_missing_meshes=True to go on without it.'
        )

    def hull(self, name: str, scale: np.ndarray) -> ConvexHull | None:
        """The convex hull of a scaled mesh file, or None if the file is skipped."""
        path = self.require(name)
        return hull_around(read_mesh(path)[0] * scale) if path else None

    def _tried(self, name: str) -> list[Path]:
        return [
            *dict.fromkeys(self._candidate_paths(name.replace("\\", "/").removeprefix("file://")))
        ]

    def _candidate_paths(self, name: str) -> Iterator[Path]:
        if not name.startswith(PACKAGE):
            yield self.folder / name
            return
        package, _, rest = name.removeprefix(PACKAGE).partition("/")
        if package in self.packages:
            yield Path(self.packages[package]) / rest
            return
        yield from (
            ancestor / rest
            for ancestor in (self.folder, *self.folder.parents)
            if ancestor.name == package
        )
        yield from (
            ancestor / package / rest for ancestor in (self.folder, *self.folder.parents[:2])
        )
        yield from (ancestor / rest for ancestor in (self.folder, self.folder.parent))


def hull_around(points: np.ndarray) -> ConvexHull:
    """The hull that has only the corners of these points, and is thickened if they are flat."""
    centred = points - points.mean(0)
    normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
    if np.ptp(points @ normal) <= 10 * FLAT * (width := np.ptp(points, axis=0).max()):
        points = np.concatenate(
            [points + side * THICKNESS * width * normal for side in (-0.5, 0.5)]
        )
    return ConvexHull(points[hull_corners(points)])
