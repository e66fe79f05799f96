"""Pictures, plots, pages and the live viewer."""

import io
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from support.reference import ROOT
from support.scenes import WEIGHTLESS, compiles, cube
from typer.testing import CliRunner

import diffphys as dp
from diffphys import view
from diffphys.cli.main import app
from diffphys.geometry.drawing import LINK
from diffphys.geometry.shape import shape_mesh
from diffphys.systems.joints.drawing import AXES
from diffphys.view import live_viewer, viser_backend
from diffphys.view.animation import FIELD_OF_VIEW, make_film

NASTY = "</script><b>x"
TIME = np.linspace(0, 2, 41)
CROSSING = np.outer(TIME - 1, (1, 0, 0)) + np.array([0, 0, 0.5])


def crossing(name="ball"):
    """A scene, a ball's path from left to right, and a camera 4 m from it."""
    scene = dp.build(dp.Plane("floor"), dp.Body(name, dp.Sphere(0.2)))
    path = dp.Trajectory(TIME, {f"{name}.position": CROSSING})
    return scene, path, view.fixed_camera(path, (0, -4, 0.5), (0, 0, 0.5))


def ball_x(image):
    """Where the blue pixels are, in m at the distance of `crossing`."""
    red, _, blue = np.moveaxis(np.asarray(image.convert("RGB"), int), -1, 0)
    columns = np.nonzero((blue - red > 40)[: int(0.8 * image.height)])[1]
    if len(columns) < 30:
        return np.inf
    return (columns.mean() - image.width / 2) / image.height * 8 * np.tan(FIELD_OF_VIEW / 2)


def seen_at(page, seconds, expected):
    """Where the ball is at a time. Drawing in software is slow, so it waits for what it expects."""
    for attempt in range(20):
        page.locator("input").first.fill(str(seconds + 0.001 * (attempt % 2)))
        place = ball_x(Image.open(io.BytesIO(page.screenshot())))
        if abs(place - expected) < 0.1:
            break
        time.sleep(1)
    return place


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.slow
def test_page_plays_offline_with_no_errors(tmp_path, browser, follow):
    scene, path, camera = crossing(NASTY)
    options = {"follow": NASTY} if follow else {"camera": camera}
    view.save(tmp_path / "page.html", *scene, path, **options)
    assert NASTY not in (tmp_path / "page.html").read_text()

    page, problems = browser.new_page(offline=True, viewport={"width": 400, "height": 300}), []
    page.set_default_timeout(300_000)
    page.on("pageerror", problems.append)
    page.on("requestfailed", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.goto((tmp_path / "page.html").as_uri())
    page.add_style_tag(content=".mantine-Notifications-root { display: none }")
    expected = (0, 0) if follow else (-0.6, 0.6)  # the bar takes an eighth of the height
    places = [seen_at(page, *pair) for pair in zip((0.3, 1.7), expected, strict=True)]
    page.close()
    assert_allclose(places, expected, atol=0.1)
    assert not problems


@pytest.mark.slow
def test_ten_seconds_of_a_hundred_bodies_make_a_page_under_20_mb():
    random, names = np.random.default_rng(0), [f"b{i}" for i in range(100)]
    scene = dp.build([dp.Body(name, dp.Sphere(random.uniform(0.1, 0.2))) for name in names])
    sizes = {"position": 3, "orientation": 4}
    channels = {f"{n}.{f}": random.normal(size=(2401, s)) for n in names for f, s in sizes.items()}
    page = view.show(*scene, dp.Trajectory(np.arange(2401) / 240, channels))
    assert 1.5e6 < len(page.html) < 20e6
    assert page._repr_html_().startswith("<iframe") and "<script" not in page._repr_html_()


def test_frames_and_a_gif_show_the_ball_where_it_is(tmp_path):
    scene, path, camera = crossing()
    for name in ("frames", "film.gif", "last.png"):
        view.save(tmp_path / name, *scene, path, camera=camera, fps=1, size=(320, 180))
    frames = [Image.open(file) for file in sorted((tmp_path / "frames").iterdir())]
    assert_allclose([ball_x(frame) for frame in frames], (-1, 0, 1), atol=0.03)
    assert ball_x(Image.open(tmp_path / "last.png")) == pytest.approx(1, abs=0.03)
    gif = Image.open(tmp_path / "film.gif")
    assert (gif.n_frames, gif.info["duration"]) == (3, 1000)
    assert ball_x(gif) == pytest.approx(-1, abs=0.03)


@pytest.mark.parametrize(
    ("shape", "volume"),
    [
        (("box", 1, 2, 9), 18),
        (("sphere", 1), 4 / 3 * np.pi),
        (("capsule", 1, 2), 10 / 3 * np.pi),
        (("cylinder", 1, 2), 2 * np.pi),
    ],
)
def test_mesh_faces_outward_and_encloses_its_shape(shape, volume):
    mesh = shape_mesh(*shape)
    assert np.linalg.det(mesh.vertices[mesh.faces]).sum() / 6 == pytest.approx(volume, rel=0.03)


def test_ghost_takes_what_it_lacks_from_the_model_and_worlds_get_their_own_colours():
    scene, path, _ = crossing()
    heights = dp.Trajectory(TIME, {"ball.position[2]": np.where(TIME == 1, np.nan, TIME)})
    worlds = dp.Trajectory([TIME] * 3, {"ball.position": [CROSSING + i for i in range(3)]})
    solid, ghost = make_film(*scene, worlds, ghost=heights, worlds=[0, 2], fps=20).drawing.solids
    assert_allclose(solid.position, np.stack([CROSSING, CROSSING + 2], 1), atol=1e-9)
    assert_allclose(ghost.position[:, 0], np.c_[CROSSING[:, :2], TIME], atol=1e-9)
    assert ghost.opacity < 1 and len(np.unique(solid.colours, axis=0)) == 2
    (line,) = make_film(*scene, path, trace="ball", fps=20).drawing.lines
    assert_allclose(line.at(7)[:, 1], CROSSING[1:], atol=1e-9)


def test_contacts_springs_and_joint_frames_are_drawn_where_they_are():
    (touching,) = make_film(*cube(), contacts=True).drawing.lines
    assert_allclose(abs(touching.at(0)[:4, 0]), [(0.1, 0.1, 0)] * 4, atol=1e-6)

    bob = dp.Body("bob", None, mass=1.0, position=(1, 0, 0))
    spring = dp.Spring("spring", "world", "bob", anchor_a=(1, 0, 2))
    scene = dp.build(
        bob, spring, dp.Hinge("hinge", "world", "bob", anchor=(0, 0, 0), axis=(0, 1, 0))
    )
    lines = {lines.colour: lines.at(0) for lines in make_film(*scene).drawing.lines}
    assert_allclose(lines[LINK][0, 0], (1, 0, 2))
    assert_allclose(lines[AXES[0]], [[(0, 0, 0), (0, 0.1, 0)]], atol=1e-6)


@pytest.mark.parametrize(
    ("channels", "options", "message"),
    [
        ({"bal.position": CROSSING}, {}, 'does not match the scene.*Did you mean "ball"'),
        ({"energy": TIME}, {}, "has no pose of a body"),
        ({"ball.position": CROSSING[:, :2]}, {}, "must have"),
        ({"ball.position": CROSSING}, {"follow": "floor"}, "follow is 'floor', but must be a body"),
        ({"ball.position": CROSSING}, {"worlds": [1]}, "must list numbers from 0 to 0"),
        ({"ball.position": CROSSING}, {"size": (0, 5)}, "at least 16"),
    ],
)
def test_mistake_is_named(tmp_path, channels, options, message):
    with pytest.raises(dp.DiffphysError, match=message):
        view.save(tmp_path / "a.png", *crossing()[0], dp.Trajectory(TIME, channels), **options)


def test_trajectory_that_lacks_a_moving_body_does_not_match():
    scene = dp.build([dp.Body(name, None, mass=1.0) for name in ("ball", "bat")])
    with pytest.raises(dp.DiffphysError, match='no pose of "bat"'):
        make_film(*scene, crossing()[1])


def test_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "viser", None)
    with pytest.raises(dp.DiffphysError, match=r"pip install .*\[view\]"):
        view.show(*crossing()[0])


def test_plot_has_a_line_for_each_number_and_world(tmp_path):
    path = dp.Trajectory(
        [TIME] * 2, {"$a$.position": [CROSSING, -CROSSING]}, {"u.torque": [TIME[1:]] * 2}
    )
    top, bottom = view.plot(path, ["$a$.position", "u.torque"], tmp_path / "plot.svg").axes
    assert (len(top.lines), len(bottom.lines), top.get_ylabel()) == (6, 2, "$a$.position (m)")
    assert_allclose(top.lines[1].get_xydata(), np.c_[TIME, -CROSSING[:, 0]])
    assert "<svg" in (tmp_path / "plot.svg").read_text()


def test_live_sliders_steer_the_run_without_compiling():
    scene = dp.build(dp.Body("puck", dp.Sphere(0.1), mass=1.0), gravity=WEIGHTLESS)
    bounds = {
        "puck.force[0]": (-9, 9),
        "puck.mass": (1, 9),
        "puck.radius": (0.1, 1),
        "puck.position[1]": (0, 5),
    }
    run = live_viewer.LiveSimulation(*scene, bounds)
    with viser_backend.viser_server() as server:
        assert server.get_host() == "127.0.0.1"
        panel = live_viewer.ControlPanel(server, run, follow="puck", contacts=False)
        for _ in range(3):
            panel.tick()
        with compiles() as seen:
            for slider, value in zip(panel.sliders.values(), (6, 3, 0.5, 2), strict=True):
                slider.value = value
            panel.restarting.set()
            for _ in range(31):
                panel.tick()
        assert not seen
        node = next(iter(panel.viser_scene.nodes.values()))
        assert_allclose(panel.viser_scene.to_world(node.batched_positions), [(1, 2, 0)], atol=1e-4)
        assert node.vertices.max() == pytest.approx(0.5)
    with pytest.raises(dp.DiffphysError, match=r'slider "gravity": .* as in "gravity\[0\]"'):
        view.live(*scene, {"gravity": (0, 1)})


def test_commands_draw_a_recording_over_its_model_and_plot_a_file(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output

    scene, sample = ROOT / "configs/ball.toml", ROOT / "configs/samples/ball_synthetic.csv"
    assert "Wrote" in run("view", scene, "--ghost", sample, "--out", tmp_path / "fit.png")
    dp.write_trajectory(tmp_path / "run.npz", crossing()[1])
    run("view", scene, tmp_path / "run.npz", "--follow", "ball", "--out", tmp_path / "run.png")
    run("plot", tmp_path / "run.npz", "ball.position[0]", "--out", tmp_path / "plot.png")
    assert ball_x(Image.open(tmp_path / "run.png")) == pytest.approx(0, abs=0.03)
    assert Image.open(tmp_path / "plot.png").width > 500


def test_a_crouched_character_is_drawn_shorter_and_on_its_feet():
    state, params = dp.build(dp.Plane("floor"), dp.Character("hero", position=(0, 0, 0.9)))
    channels = {"hero.position": [(0, 0, 0.9), (0, 0, 0.54)], "hero.crouched": [0.0, 1.0]}
    path = dp.Trajectory([0.0, 1.0], {name: np.array(own) for name, own in channels.items()})
    solids = make_film(state, params, path, fps=1).drawing.solids
    for frame, top in enumerate([1.8, 0.6 * 1.8]):
        heights = np.hstack([s.mesh.vertices[:, 2] + s.position[frame, 0, 2] for s in solids])
        seen = heights[heights > -100]
        assert_allclose([seen.min(), seen.max()], [0, top], atol=1e-5)
