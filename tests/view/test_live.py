"""The live viewer's controls and cameras, and what a browser draws while it follows a body."""

import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.reference import ROOT
from support.scenes import WEIGHTLESS

import diffphys as dp
from diffphys import view
from diffphys.view import live_viewer
from diffphys.view.animation import FIELD_OF_VIEW, make_film
from diffphys.view.control_panel import ControlPanel
from diffphys.view.live_simulation import LiveSimulation
from diffphys.view.viser_backend import viser_server

WATCH = """() => {
  window.distances = [];
  const { scene, camera } = window.__viserMutable;
  scene.onAfterRender = () => scene.traverse(own => {
    if (!own.isInstancedMesh2) return;
    const place = camera.position.clone().setFromMatrixPosition(own.getMatrixAt(0));
    distances.push(place.applyMatrix4(own.matrixWorld).distanceTo(camera.position));
  });
}"""


def box(side=1.0, **start):
    return dp.build(dp.Body("box", dp.Box((side,) * 3), **start), gravity=WEIGHTLESS)


@contextmanager
def panel_of(scene, sliders=None, follow=None, camera=None):
    with viser_server() as server:
        yield ControlPanel(server, LiveSimulation(*scene, sliders or {}), follow, False, camera)


def wait_for(page, condition):
    for _ in range(600):
        if condition():
            return
        page.wait_for_timeout(100)
    pytest.fail("The browser did not get there in a minute.")


@contextmanager
def page_of(browser, panel):
    """A page of a panel that ticks on another thread."""
    stopped = threading.Event()

    def run():
        while not stopped.wait(0.03):
            panel.tick()

    page, thread = (
        browser.new_page(viewport={"width": 800, "height": 400}),
        threading.Thread(target=run),
    )
    page.goto(f"http://127.0.0.1:{panel.server.get_port()}")
    wait_for(page, panel.server.get_clients)
    thread.start()
    try:
        yield page
    finally:
        stopped.set()
        thread.join()
        page.close()


def drawn_distances(page):
    page.wait_for_function("window.__viserMutable?.scene && window.__viserMutable.camera")
    page.wait_for_timeout(2000)
    page.evaluate(WATCH)
    wait_for(page, lambda: page.evaluate("distances.length") > 30)
    return page.evaluate("distances")


@pytest.mark.slow
def test_a_fast_body_keeps_its_distance_in_every_drawn_frame(browser, tmp_path):
    scene = box(velocity=(45, 0, 0))
    expected = np.hypot(7, 2) * np.sqrt(3) / 2
    view.save(tmp_path / "page.html", *scene, dp.rollout(*scene, 2400), follow="box")
    page = browser.new_page(viewport={"width": 400, "height": 300})
    page.goto((tmp_path / "page.html").as_uri())
    assert_allclose(drawn_distances(page), expected, rtol=0.01)
    assert page.title() == "diffphys"
    page.close()
    with panel_of(scene, follow="box") as panel, page_of(browser, panel) as page:
        assert_allclose(drawn_distances(page), expected, rtol=0.01)
        assert page.title() == "diffphys"


@pytest.mark.slow
def test_keys_drive_a_car(browser):
    scene = dp.load(ROOT / "configs/car.toml")
    with panel_of(scene, follow="car") as panel, page_of(browser, panel) as page:
        page.get_by_text("car.throttle").wait_for()
        for key in "iiiiij":
            page.keyboard.press(key)
        wait_for(page, lambda: panel.run.state["car.position[1]"] > 0.1)
        assert (panel.run.values["car.throttle"], panel.run.values["car.steering"]) == (0.5, 0.2)
        page.keyboard.press("Space")
        wait_for(page, lambda: panel.run.values["car.brake"] == 1)
        wait_for(page, lambda: panel.run.values["car.brake"] == 0)


@pytest.mark.slow
def test_the_mouse_pulls_a_body(browser):
    with panel_of(box()) as panel, page_of(browser, panel) as page:
        page.wait_for_function("window.__viserMutable?.scene")
        page.wait_for_timeout(3000)
        page.mouse.move(400, 200)
        page.mouse.down()
        page.mouse.move(300, 200, steps=5)

        def seen():
            return panel.camera.pose.view_matrix[0, :3, :3] @ panel.run.state["box.position"]

        wait_for(page, lambda: seen()[0] < -0.3)
        assert abs(seen()[1]) < 0.05
        page.mouse.up()
        wait_for(page, lambda: panel.run.pull is None)


def test_a_pulled_body_comes_to_rest_at_the_pointer():
    run = LiveSimulation(*box(), {"box.force[0]": (-1, 1)})
    run.pull = "box", np.array([1.0, 2.0, 0.0])
    for _ in range(60):
        run.advance()
    assert_allclose(run.state["box.position"], (1, 2, 0), atol=1e-3)


def test_nothing_runs_before_a_browser_connects(monkeypatch):
    ticks, waits = [], iter(range(3))

    def wait(_):
        if next(waits) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(ControlPanel, "tick", ticks.append)
    monkeypatch.setattr(live_viewer, "time", SimpleNamespace(monotonic=time.monotonic, sleep=wait))
    view.live(*box(), port=0)
    assert not ticks


def test_a_car_has_its_sliders_and_starts_in_gear():
    run = LiveSimulation(*dp.load(ROOT / "configs/car.toml"), {"car.gear": (-1, 3)})
    fields = {"throttle": 0, "brake": 0, "handbrake": 0, "steering": 0, "gear": 1}
    assert run.values == {f"car.{field}": value for field, value in fields.items()}


def test_each_actuator_has_a_slider_that_starts_where_it_holds_its_joint():
    scene = dp.build(
        dp.Body("arm", dp.Sphere(0.1), position=(1, 0, 0)),
        dp.Hinge("elbow", "world", "arm", motor_stiffness=9.0, target=0.6),
        dp.Actuator("servo", "elbow", drives="target", gain=2.0, lower=-1.0, upper=1.5),
        dp.Actuator("motor", "elbow"),
    )
    sliders = LiveSimulation(*scene, {}).sliders
    assert_allclose([own[:3] for own in sliders.values()], [(-1, 1.5, 0.3), (-1, 1, 0)])
    assert list(LiveSimulation(*scene, {"elbow.target": (0, 1)}).values) == [
        "motor.input",
        "elbow.target",
    ]


@pytest.mark.parametrize("mode", ["yaw", "chase", "free"])
def test_only_the_chase_camera_rolls_with_the_body_and_a_free_one_stays(mode):
    scene = box(velocity=(3, 0, 0), angular_velocity=(0.5, 0, 0))
    saved = make_film(*scene, dp.rollout(*scene, 240), follow="box", camera=mode).camera
    with panel_of(scene, follow="box") as panel:
        panel.mode.value, first = mode, panel.camera.pose
        for _ in range(31):
            panel.tick()
    for start, end in ((saved, saved), (first, panel.camera.pose)):
        tilt = abs(end.view_matrix[-1, 0, 2])
        assert tilt == pytest.approx(np.sin(0.5) * (mode == "chase"), abs=1e-3)
        assert end.position[-1, 0] - start.position[0, 0] == pytest.approx(
            3 * (mode != "free"), abs=1e-3
        )
    with pytest.raises(dp.DiffphysError, match="needs a body to follow"):
        make_film(*scene, camera="chase")


def test_the_camera_suits_a_small_body_and_sees_where_a_slider_can_put_it():
    camera = make_film(*box(0.1), follow="box").camera
    assert 0.3 < np.linalg.norm(camera.position - camera.target) < 1
    with panel_of(box(0.1), {"box.position[2]": (0, 5)}) as panel:
        for height in (0, 5):
            _, y, z, _ = panel.camera.pose.view_matrix[0] @ (0, 0, height, 1)
            assert abs(y) < -z * np.tan(FIELD_OF_VIEW / 2)


def test_the_ground_is_under_a_body_far_from_the_origin():
    scene = dp.build(dp.Plane("floor"), dp.Body("box", dp.Sphere(1.0), position=(5e3, 0, 1)))
    with panel_of(scene, follow="box") as panel:
        grid = next(iter(panel.viser_scene.nodes.values()))
        assert_allclose(grid.position, (5e3, 0, 0), atol=4)
