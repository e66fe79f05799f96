"""Mapping a table's columns to channels in SI units."""

from dataclasses import dataclass, field

import numpy as np

from diffphys.io.channels import assemble_channels, component_count
from diffphys.io.exports import HELICAL
from diffphys.io.table import DataTable
from diffphys.io.units import dimension, is_pixels, si_factor, split_unit
from diffphys.math.scipy_rotation import rotation_type
from diffphys.scene.errors import DiffphysError, quoted, suggestion, warn
from diffphys.scene.fields import is_particle_field
from diffphys.scene.named_pytree import split_name

STANDARD_HEADERS = {
    "position": ("x", "y", "z"),
    "orientation": ("qw", "qx", "qy", "qz"),
    "velocity": ("vx", "vy", "vz"),
    "angular_velocity": ("wx", "wy", "wz"),
}
ALIASES = {f"{stem}{axis}": axis for stem in ("t", "p", "pos_", "position_") for axis in "xyz"}
ALIASES |= {f"{stem}_{axis}": f"{stem}{axis}" for stem in "qvw" for axis in "wxyz"}
ALIASES |= {
    f"{quantity}[{i}]": letter
    for quantity, letters in STANDARD_HEADERS.items()
    for i, letter in enumerate(letters)
    if quantity != "orientation"
}
ALIASES |= {f"v_{{{axis}}}": f"v{axis}" for axis in "xy"}
AMBIGUOUS_QUATERNION_HEADERS = {"q3", "orientation[3]", "quaternion[3]", "quat[3]"}
"""Headers of numbered quaternion components, which do not say whether w is first or last."""
YAW, YAW_RATE, TILTS = "yaw", "yaw_rate", {"roll", "pitch"}
LENGTH_FIELDS = ("position", "positions", "velocity", "velocities", "offset", "offset_rate")
ANGLE_FIELDS = ("angle", "angle_rate", "angular_velocity", "orientation")
MOMENTA = ("px", "py")
MIN_LIKELIHOOD = 0.6
"""DeepLabCut's own default, below which it does not trust a point."""


@dataclass
class ColumnMapper:
    """Reads the columns of one table, and records what each was taken to mean."""

    table: DataTable
    scale: float | None
    """Metres per unit, for lengths that have no unit or are in pixels."""
    used: dict[str, str] = field(default_factory=dict)
    """The meaning of each header that has been read, for `summary`."""

    @property
    def unused(self) -> dict[str, str]:
        """The headers that have not been read yet, each mapped to its name without case or unit."""
        return {h: split_unit(h)[0] for h in self.table.headers if h and h not in self.used}

    def column(self, channel: str, name: str) -> np.ndarray:
        """The column `name` in SI units. It is recorded as belonging to `channel`."""
        header = self.table.find(name)
        factor = self._factor(channel, header)
        self.used[header] = channel + (f" (times {factor:g})" if factor != 1 else "")
        if (likelihood := header.removesuffix(" x (px)") + " likelihood") in self.table.headers:
            self._warn_if_unlikely(likelihood)
        return self.table.column(header) * factor

    def _factor(self, channel: str, header: str) -> float:
        unit, wanted = split_unit(header)[1], _dimension_of(channel)
        unit = "Nm" if unit.lower() == "nm" and wanted != "length" else unit
        found = dimension(unit)
        if found not in (None, wanted) and (wanted or found == "time") and si_factor(unit) != 1:
            if header.endswith((")", "]")):
                raise DiffphysError(f'"{header}" has a unit of {found}, which "{channel}" is not.')
            unit = ""  # the end of a name such as "z_min"
        if self.scale and wanted == "length" and (not unit or is_pixels(unit)):
            return self.scale
        if (factor := si_factor(unit) if unit else 1.0) is None:
            fix = "Give scale=, in m for each" if is_pixels(unit) else "Convert it, and rename it"
            raise DiffphysError(f'the unit of "{header}" is not known. {fix}.')
        return factor

    def _warn_if_unlikely(self, header: str) -> None:
        if count := (self.table.column(header) < MIN_LIKELIHOOD).sum():
            warn(
                f'"{header}" is below {MIN_LIKELIHOOD} in {count} rows, which are read like the '
                "others. Empty their cells to leave them out."
            )

    def channels(
        self, named: dict[str, str], body: str | None, track: str | None
    ) -> dict[str, np.ndarray]:
        """All channels that the unused columns hold.

        They come from the headers in `named`, from headers that are channel names themselves, and
        from the standard headers (x, y, z and so on) of `body`.
        """
        claimed = {self.table.find(header) for header in named.values()}
        self.used |= dict.fromkeys(claimed, "")
        found = self._channel_headers()
        standard = self._standard_headers(track) if body else {}
        for quantity, letters in STANDARD_HEADERS.items():
            for i, letter in enumerate(letters):
                if header := standard.get(letter):
                    found[f"{body}.{quantity}[{i}]"] = header
        if standard.keys() & AMBIGUOUS_QUATERNION_HEADERS and not any(
            ".orientation" in name for name in named
        ):
            raise DiffphysError(
                "its quaternion may start or end with w. Name its columns in the order w, x, y, z, "
                f'as in columns={{"{body}.orientation": ["q0", "q1", "q2", "q3"]}}.'
            )
        turning = self._yaw_channels(standard, body) | self._helical_channels(standard, body)
        return turning | assemble_channels(self.column, found | named)

    def _helical_channels(
        self, standard: dict[str, str], body: str | None
    ) -> dict[str, np.ndarray]:
        if not standard.keys() >= {*HELICAL}:
            return {}
        name = f"{body}.orientation"
        vectors = np.stack([self.column(name, standard[axis]) for axis in HELICAL], axis=1)
        rows = rotation_type().from_rotvec(np.nan_to_num(vectors)).as_quat(scalar_first=True)
        return {name: np.where(np.isnan(vectors).any(1, keepdims=True), np.nan, rows)}

    def _yaw_channels(self, standard: dict[str, str], body: str | None) -> dict[str, np.ndarray]:
        """The orientation and angular velocity from yaw columns, if there is no roll or pitch."""
        if YAW not in standard or TILTS & standard.keys():
            return {}
        name, rate = f"{body}.orientation", f"{body}.angular_velocity"
        yaw = self.column(name, standard[YAW])
        if np.nanmax(abs(np.diff(np.unwrap(yaw[np.isfinite(yaw)]))), initial=0) > 1:
            raise DiffphysError(
                f'"{standard[YAW]}" turns by over 1 rad in a row. If it is in degrees, name it '
                '"yaw (deg)".'
            )
        channels = {name: np.c_[np.cos(yaw / 2), 0 * yaw, 0 * yaw, np.sin(yaw / 2)]}
        if YAW_RATE in standard:
            channels[rate] = self.column(rate, standard[YAW_RATE])[:, None] * (np.nan, np.nan, 1)
        return channels

    def _channel_headers(self) -> dict[str, str]:
        """The unused headers that are channel names, by that name without its unit."""
        names = {h: h.removesuffix(f" ({split_unit(h)[1]})") for h in self.unused if "." in h}
        bases = {header: split_name(name)[0] for header, name in names.items()}
        return {
            names[h]: h
            for h, base in bases.items()
            if component_count(base) or is_particle_field(base)
        }

    def _standard_headers(self, track: str | None) -> dict[str, str]:
        """The unused headers by standard name, with aliases resolved and `track` stripped off."""
        layout = self.table.layout
        candidates = layout.rigid_tracks or layout.tracks
        track = candidates[0] if track is None and len(candidates) == 1 else track
        if (track is not None or layout.tracks) and track not in layout.tracks:
            if not layout.tracks:
                raise DiffphysError("track would do nothing, as the file names no tracked objects.")
            raise DiffphysError(
                f"has {len(layout.tracks)} objects. Name the body's with track=. "
                f"{suggestion(track or '', layout.tracks)}"
            )
        prefix = split_unit(f"{track} x")[0][:-1] if track else ""
        found = dict[str, str]()
        names = {header: bare.removeprefix(prefix) for header, bare in self.unused.items()}
        has_position = {"x", "y"} & {*names.values()}
        for header, own in names.items():
            if own in MOMENTA and layout.has_momentum and not has_position:
                raise DiffphysError(
                    f'"{header}" is a momentum if Tracker wrote the file. Export x and y as well, '
                    "or name it in columns= if it is a position."
                )
            name = own if own in MOMENTA and own[1] in names.values() else ALIASES.get(own, own)
            name = own if own in MOMENTA and layout.has_momentum else name
            known = any(name in letters for letters in STANDARD_HEADERS.values())
            if found.setdefault(name, header) != header and known:
                raise DiffphysError(f'has both "{found[name]}" and "{header}". Rename one.')
        return found

    def summary(self, time: np.ndarray, notes: list[str]) -> str:
        """A description for the user of how each column was interpreted."""
        taken: dict[str, list[str]] = {}
        for header, meaning in self.used.items():
            taken.setdefault(meaning, []).append(header)
        lines = [f"{len(time)} rows over {time[-1] - time[0]:g} s, in {self.table.layout.kind}"]
        lines += [f"{meaning}: {quoted(headers)}" for meaning, headers in taken.items()]
        ignored = [f"ignored: {quoted(self.unused, 6)}"] if self.unused else []
        return "\n  ".join(lines + notes + ignored)


def _dimension_of(channel: str) -> str | None:
    """What a channel measures, apart from any division by time, if its name tells."""
    name = split_name(channel)[0]
    fields = {
        "angle": ANGLE_FIELDS,
        "length": LENGTH_FIELDS,
        "force": ("force",),
        "energy": ("torque",),
    }
    return "time" if name == "time" else next((k for k in fields if name.endswith(fields[k])), None)
