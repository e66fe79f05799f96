"""Pulling a body with the mouse in the live viewer."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from diffphys.rigid.visual import Frames
from diffphys.view.live_simulation import LiveSimulation
from diffphys.view.viser_backend import ViserScene


class Grip(NamedTuple):
    body: str
    arm: np.ndarray
    """From the body's origin to the point that was grabbed, in the world's axes."""
    pointer: tuple[float, float, float]
    """Where the mouse is, in the browser's coordinates."""


class Dragging:
    """Listens for drags on the nodes that show dynamic bodies. Other drags move the camera."""

    def __init__(self, scene: ViserScene, run: LiveSimulation) -> None:
        self.scene, self.pullable = scene, set(run.pullable)
        self.seen: set[str] = set()
        self.grip: Grip | None = None

    def watch(self, frame: Frames) -> None:
        """Call this after each frame is shown."""
        self.frame = frame
        for key, solids in self.scene.instances.items():
            node = self.scene.nodes[key]
            if node.name not in self.seen:
                self.seen.add(node.name)
                poses = zip(solids.position[0], solids.orientation[0], strict=True)
                rows = [self._nearest_body(*pose) for pose in poses] if self.pullable else []
                if any(self._name(row) in self.pullable for row in rows):
                    node.on_drag("left")(partial(self._on_drag, rows))

    def pull(self) -> tuple[str, np.ndarray] | None:
        """The body that is held, and where the mouse wants it."""
        grip = self.grip
        return grip and (grip.body, self.scene.to_world(grip.pointer) - grip.arm)

    async def _on_drag(self, rows: list[int], event: Any) -> None:
        """It is a coroutine because viser then calls it in the order of the events."""
        row = rows[event.instance_index]
        if event.phase == "start" and self._name(row) in self.pullable:
            arm = self.scene.to_world(event.start_position) - self.frame.position[0, row]
            self.grip = Grip(self._name(row), arm, event.end_position)
        elif self.grip:
            self.grip = (
                None if event.phase == "end" else self.grip._replace(pointer=event.end_position)
            )

    def _nearest_body(self, position: np.ndarray, orientation: np.ndarray) -> int:
        """The body that a mesh belongs to. Of those at one position, orientation decides."""
        frame = self.frame
        apart = np.linalg.norm(frame.position[0] - position, axis=1)
        apart -= 1e-4 * abs(frame.orientation[0] @ orientation)
        return int(np.where(frame.params._static.shapes.has_own_mass, apart, np.inf).argmin())

    def _name(self, row: int) -> str:
        return self.frame.params._static.bodies[row].name
