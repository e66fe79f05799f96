"""Draws a fluid's particles, coloured by their speed or their pressure."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from diffphys.geometry.drawing import Points
from diffphys.rigid.visual import Canvas, Visual
from diffphys.systems.fluid.setup import MACH
from diffphys.systems.fluid.structure import FluidStructure

FIELDS = {"speed": "velocities", "pressure": "pressures"}
BLUE, WHITE = (36, 104, 200), (235, 245, 255)
PRESSURE_COLOURS = np.array([BLUE, (60, 190, 170), (245, 210, 70), (210, 50, 40)])


@dataclass(frozen=True)
class FluidVisual(Visual):
    structure: FluidStructure

    def values(self) -> list[str]:
        return [f"{entry.name}.{FIELDS[entry.color_by]}" for entry in self.structure.entries]

    def surfaces(self, canvas: Canvas) -> Iterator[Points]:
        """The colours end at a tenth of the sound speed, or at the dynamic pressure of that
        speed."""
        frames = canvas.frames
        for number, (entry, name) in enumerate(
            zip(self.structure.entries, self.values(), strict=True)
        ):
            if (positions := frames.particles.get(entry.name)) is None:
                continue
            fastest = MACH * frames.params[f"{entry.name}.sound_speed"]
            if entry.color_by == "speed":
                level = np.linalg.norm(frames.values[name], axis=-1) / fastest
                ramp = np.array([canvas.colours[entry.name] if number else BLUE, WHITE])
            else:
                highest = frames.params[f"{entry.name}.density"] * fastest**2 / 2
                level, ramp = frames.values[name] / highest, PRESSURE_COLOURS
            channels = [np.interp(level, np.linspace(0, 1, len(ramp)), own) for own in ramp.T]
            colours = np.stack(channels, -1).astype(np.uint8)
            yield Points(positions, colours, 0.6 * self.structure.spacing, canvas.opacity)
