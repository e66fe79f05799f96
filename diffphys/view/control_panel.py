"""The page of the live viewer: its 3D view, sliders, keys and buttons."""

import threading
import time
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from diffphys.rigid.visual import SliderSpec
from diffphys.view.animation import make_film
from diffphys.view.cameras import Camera
from diffphys.view.dragging import Dragging
from diffphys.view.following import MODES, LiveCamera, checked_mode
from diffphys.view.live_simulation import FRAME_TIME, LiveSimulation
from diffphys.view.scene_graph import draw
from diffphys.view.viser_backend import ViserScene, set_title

if TYPE_CHECKING:
    from viser import ViserServer

SLIDER_STEPS, KEY_STEPS = 200, 10
KEY_HOLD = 0.6
"""How long a key counts as pressed, in s. viser reports no release, but a held key repeats."""


class ControlPanel:
    def __init__(
        self,
        server: "ViserServer",
        run: LiveSimulation,
        follow: str | None,
        contacts: bool,
        camera: str | None = None,
    ) -> None:
        self.server, self.run, self.contacts = server, run, contacts
        mode, gui = checked_mode(camera, follow), server.gui
        film = make_film(run.start, run.params, run.preview(), follow=follow, camera=mode)
        self.viser_scene = ViserScene(server, film)
        self.camera = LiveCamera(Camera(*(rows[:1] for rows in film.camera)))
        self.dragging = Dragging(self.viser_scene, run)
        set_title(server)

        self.releases: dict[str, float] = {}
        """When each slider that a key holds goes back, by the monotonic clock."""
        self.bound_keys: set[str] = set()
        first = sorted(run.sliders, key=lambda name: not name.startswith(f"{follow}."))
        self.sliders = {name: self._add_slider(name, run.sliders[name]) for name in first}
        bodies = [
            b.name for b in run.params._static.bodies if b.motion != "static" or b.name == follow
        ]
        self.mode: Any = gui.add_dropdown("Camera", MODES, initial_value=mode, visible=bool(bodies))
        self.followed: Any = gui.add_dropdown(
            "Follow", bodies or [""], initial_value=follow, visible=bool(bodies)
        )
        self.paused = gui.add_checkbox("Paused", False)
        # viser's types declare a handle's value read-only, though it has a setter.
        self.status: Any = gui.add_text("Time", "", disabled=True)
        self.restarting = threading.Event()
        self.restarting.set()
        gui.add_button("Restart").on_click(lambda _: self.restarting.set())
        gui.add_markdown("Drag a body to push it.", visible=bool(run.pullable))

    def tick(self) -> None:
        """Read the sliders, advance by one frame unless paused, and update the page."""
        run, before = self.run, self.run.current_frame()
        for name, slider in self.sliders.items():
            run.values[name] = float(np.clip(np.nan_to_num(slider.value), *run.sliders[name][:2]))
        for name in [name for name, due in [*self.releases.items()] if due < time.monotonic()]:
            del self.releases[name]
            self.sliders[name].value = run.sliders[name].low
        run.pull = self.dragging.pull()
        if self.restarting.is_set():
            self.restarting.clear()
            run.restart()
        elif not self.paused.value:
            run.advance()
        now = run.current_frame()
        if self.followed.value:
            body = run.params._static.index[self.followed.value]
            self.camera.update(self.mode.value, body, before, now, FRAME_TIME)
        with self.server.atomic():
            self.viser_scene.show(
                draw(run.start, [now], contacts=self.contacts), self.camera.pose, 0
            )
            self.dragging.watch(now)
            diverged = ": diverged, so restart" if run.state["diverged"] else ""
            overflow = ": raise contact_budget" if run.state["overflow"] else ""
            self.status.value = f"{run.state['time']:.1f} s{diverged or overflow}"

    def _add_slider(self, name: str, spec: SliderSpec) -> Any:
        """Of several sliders that ask for the same key, the first gets it."""
        keys: tuple[Any, ...] = () if self.bound_keys & {*spec.keys} else spec.keys
        self.bound_keys |= {*keys}
        for key, direction in zip(keys, (-1, 1) if keys[1:] else (0,), strict=False):
            verb = ("Lower", "Hold", "Raise")[direction + 1]
            command = self.server.gui.add_command(f"{verb} {name}", hotkey=key)
            command.on_trigger(partial(self._press, name, direction))
        label = f"{name} ({', '.join(keys)})" if keys else name
        step = 1.0 if spec.whole else (spec.high - spec.low) / SLIDER_STEPS
        return self.server.gui.add_slider(label, spec.low, spec.high, step, self.run.values[name])

    def _press(self, name: str, direction: int, _: object) -> None:
        slider, spec = self.sliders[name], self.run.sliders[name]
        if direction:
            step = 1.0 if spec.whole else (spec.high - spec.low) / KEY_STEPS
            slider.value = min(max(round(slider.value + direction * step, 9), spec.low), spec.high)
        else:
            slider.value, self.releases[name] = spec.high, time.monotonic() + KEY_HOLD
