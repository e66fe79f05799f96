"""Robots of MuJoCo Menagerie at work. Each task prints what it measured, and checks it.

    python experiments/menagerie_tasks.py FOLDER [go2 g1 panda cassie x2 ur5e]

FOLDER has a folder for each robot, as Menagerie does.
"""

import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

import diffphys as dp

RATE = 240
FLOOR = '<worldbody><geom name="floor" type="plane" size="1 1 1"/></worldbody>'


def on_floor(file: Path, more: str = "", **options: Any) -> list[Any]:
    """The parts of an MJCF scene that includes a robot without meshes."""
    with tempfile.TemporaryDirectory() as folder:
        scene = Path(folder, "scene.xml")
        scene.write_text(f'<mujoco><include file="{file.resolve()}"/>{FLOOR}{more}</mujoco>')
        return dp.Robot(scene, **options).parts()


def stands(state: dp.State, params: dp.Params, base: str, push: float, policy: Any = None) -> bool:
    """Push the base sideways for 0.1 s after 1 s, and watch it for 3 s more."""
    force = np.zeros((4 * RATE, 3))
    force[RATE : RATE + RATE // 10, 1] = push
    path = dp.rollout(state, params, controls={f"{base}.force": force}, policy=policy)
    position, speed = path[f"{base}.position"], np.abs(path[f"{base}.velocity"][-1]).max()
    sway = np.abs(position[RATE:, 1] - position[RATE, 1]).max()
    print(
        f"{push:g} N sways it {1e3 * sway:.0f} mm. It ends {position[-1, 2]:.3f} m high, "
        f"at {speed:.2g} m/s"
    )
    return bool(position[-1, 2] > 0.95 * position[RATE, 2] > 0.2 and speed < 0.05 and sway > 2e-3)


def go2(folder: Path) -> bool:
    state, params = dp.build(on_floor(folder / "unitree_go2/go2.xml"), keyframe="home")
    space = dp.JointSpace(params)
    joints = {
        name: name.replace("_motor", "").replace(".input", "_joint.angle")
        for name in space.input_names
    }
    home = {name: float(state[joint]) for name, joint in joints.items()}

    def policy(now: dp.State) -> dict[str, jax.Array]:
        return {n: 60 * (home[n] - now[j]) - 1.0 * now[j + "_rate"] for n, j in joints.items()}

    return stands(state, params, "base", 60.0, policy)


def g1(folder: Path) -> bool:
    """Its ankles are made stiffer, since the file's leave the balance to a learned policy."""
    feet = (
        f'<pair geom1="{side}_foot_box_collision" geom2="floor"/>' for side in ("left", "right")
    )
    state, params = dp.build(
        on_floor(folder / "unitree_g1/g1_mjx.xml", f"<contact>{''.join(feet)}</contact>")
    )
    legs = [
        n
        for n in params
        if n.endswith(".motor_stiffness")
        and any(word in n for word in ("hip", "knee", "ankle", "waist"))
    ]
    gains = dict.fromkeys(legs, 400.0) | {n.replace("stiffness", "damping"): 20.0 for n in legs}
    return stands(state, params.replace(gains), "pelvis", 60.0)


def cassie(folder: Path) -> bool:
    parts = on_floor(folder / "agility_cassie/cassie.xml")
    state, params = dp.build(parts, keyframe="home")
    space = dp.JointSpace(params)
    inputs = np.random.default_rng(0).uniform(-1, 1, (40, len(space.input_names))).repeat(12, 0)
    path = dp.rollout(state, params, controls=space.control(inputs=inputs))

    def anchor(body: str, offset: np.ndarray) -> jax.Array:
        return path[f"{body}.position"] + dp.rotations.rotate(path[f"{body}.orientation"], offset)

    loops = [part for part in parts if getattr(part, "closes_loop", False)]
    gaps = [
        np.linalg.norm(anchor(j.a, j.anchor_a) - anchor(j.b, j.anchor_b), axis=1) for j in loops
    ]
    widest = np.max(np.array(gaps)[:, 1:])
    print(
        f"falling under random inputs for 2 s, its {len(loops)} loops open by {1e3 * widest:.3f} mm"
    )
    return bool(widest < 1e-3 and not path.final["diverged"])


def x2(folder: Path) -> bool:
    """A linear quadratic regulator on `linearize` brings it back to its hover."""
    state, params = dp.load(folder / "skydio_x2/x2.xml", keyframe="hover")
    space = dp.JointSpace(params)
    a, b = (np.asarray(own, float) for own in space.linearize(state, params))
    cost = scipy.linalg.solve_discrete_are(a, b, np.diag([20.0] * 6 + [1.0] * 6), np.eye(4))
    gain = np.linalg.solve(np.eye(4) + b.T @ cost @ b, b.T @ cost @ a)
    hover = np.array([params[name] for name in space.input_names])
    names = [*space.position_names, *space.velocity_names]

    def policy(now: dp.State) -> dict[str, jax.Array]:
        return space.control(inputs=hover - gain @ dp.difference(now, state, names))

    start = dp.perturb(state, [0.3, -0.2, 0.2, 0.2, 0.1, 0.3, *[0.0] * 6], names)
    end = dp.rollout(start, params, 10 * RATE, policy=policy).final
    error = np.linalg.norm(end["x2.position"] - state["x2.position"])
    felt = dp.read(end, params, "imu.accelerometer")[2]
    print(f"it comes from 0.4 m to {1e3 * error:.2f} mm, and its IMU reads {felt:.3f} m/s^2")
    return bool(error < 5e-3 and abs(felt - 9.81) < 0.01)


def reach(space: dp.JointSpace, state: dp.State, params: dp.Params, goal: Any) -> dp.State:
    """Inverse kinematics of the Panda's seven joints, for a position of "grip" that faces down."""
    upright = dp.read(state, params, "grip.orientation")
    columns = [space.velocity_names.index(f"joint{n}.angle_rate") + 4 for n in range(1, 8)]
    for _ in range(8):
        turn = dp.rotations.multiply(
            upright, dp.rotations.inverse(dp.read(state, params, "grip.orientation"))
        )
        error = np.r_[goal - dp.read(state, params, "grip.position"), dp.rotations.log(turn)]
        change = np.linalg.pinv(space.jacobian(state, params, "grip")[:, columns]) @ error
        state = dp.perturb(state, change, [f"joint{n}.angle" for n in range(1, 8)], params=params)
    return state


def panda(folder: Path) -> bool:
    arm = dp.Robot(folder / "franka_emika_panda/panda.xml", self_collision=False)
    place = np.array([0.55, 0.0, 0.02])
    cube = dp.Body("cube", dp.Box((0.04, 0.04, 0.04)), mass=0.05, position=place, friction=1.0)
    grip = dp.Site("grip", "hand", position=(0, 0, 0.103))
    state, params = dp.build(arm, dp.Plane("floor"), cube, grip, keyframe="home")
    space = dp.JointSpace(params)
    poses = [
        state,
        *(reach(space, state, params, place + np.array([0, 0, up])) for up in (0.2, 0.005)),
    ]
    home, above, down = ([own[f"joint{n}.angle"] for n in range(1, 8)] for own in poses)
    keys = [
        [*home, 255],
        [*above, 255],
        [*down, 255],
        [*down, 255],
        [*down, 0],
        [*above, 0],
        [*above, 0],
    ]
    times = np.arange(6 * RATE) / RATE
    inputs = np.stack([np.interp(times, range(7), column) for column in np.transpose(keys)], 1)
    path = dp.rollout(
        state, params, controls=space.control(inputs=inputs), record=["cube.position"]
    )
    height = path["cube.position"][:, 2]
    slip = abs(height[-1] - height[-RATE // 2])
    print(f"it lifts a cube {height[-1] - height[0]:.3f} m, which then slips {1e3 * slip:.3f} mm")
    return bool(height[-1] > 0.17 and slip < 1e-3)


def ur5e(folder: Path) -> bool:
    """iLQR (Li and Todorov 2004) on `linearize` takes the tool to a point in 0.5 s."""
    arm = dp.Robot(folder / "universal_robots_ur5e/ur5e.xml", self_collision=False)
    state, params = dp.build(arm, keyframe="home")
    space, steps, tool = dp.JointSpace(params), RATE // 2, "attachment_site"
    goal = dp.read(state, params, f"{tool}.position") + np.array([0.2, -0.15, -0.2])
    effort, stillness = 1e-3, 1e-3

    @jax.jit
    def run(inputs: jax.Array, gains: jax.Array, reference: jax.Array) -> tuple[Any, ...]:
        def advance(now: dp.State, row: tuple[jax.Array, ...]) -> tuple[dp.State, Any]:
            x = jnp.r_[space.positions(now), space.velocities(now)]
            u = row[0] + row[1] @ (x - row[2])
            return dp.step(now, params, space.control(inputs=u)), (now, x, u)

        end, (states, xs, us) = jax.lax.scan(advance, state, (inputs, gains, reference))
        miss, rates = dp.read(end, params, f"{tool}.position") - goal, space.velocities(end)
        cost = (
            1e4 * miss @ miss
            + rates @ rates
            + effort * jnp.sum((us - xs[:, :6]) ** 2)
            + stillness * jnp.sum(xs[:, 6:] ** 2)
        )
        return cost, end, states, xs, us, miss

    hold = np.tile(space.positions(state), (steps, 1))
    cost, end, states, xs, us, miss = run(hold, np.zeros((steps, 6, 12)), np.zeros((steps, 12)))
    first, lead = np.linalg.norm(miss), np.eye(6, 12)
    for _ in range(12):
        a_all, b_all = (
            np.asarray(own, float)
            for own in space.linearize(states, params, space.control(inputs=us))
        )
        final = scipy.linalg.block_diag(100 * space.jacobian(end, params, tool)[:3], np.eye(6))
        slope, curvature = final.T @ np.r_[100 * miss, space.velocities(end)], final.T @ final
        shifts, gains, weights = (
            np.zeros((steps, 6)),
            np.zeros((steps, 6, 12)),
            np.diag([0] * 6 + [stillness] * 6),
        )
        for t, (a, b, x, u) in reversed(
            list(enumerate(zip(a_all, b_all, np.array(xs), np.array(us), strict=True)))
        ):
            pull = effort * (u - x[:6])
            q_u, q_uu, q_ux = (
                pull + b.T @ slope,
                effort * np.eye(6) + b.T @ curvature @ b,
                b.T @ curvature @ a - effort * lead,
            )
            shifts[t], gains[t] = -np.linalg.solve(q_uu, q_u), -np.linalg.solve(q_uu, q_ux)
            slope = weights @ x - lead.T @ pull + a.T @ slope + q_ux.T @ shifts[t]
            curvature = weights + effort * lead.T @ lead + a.T @ curvature @ a + q_ux.T @ gains[t]
        trials = (run(us + length * shifts, gains, xs) for length in 0.5 ** np.arange(8))
        cost, end, states, xs, us, miss = next(
            (own for own in trials if own[0] < cost), (cost, end, states, xs, us, miss)
        )
    print(f"iLQR brings the tool from {first:.3f} m to {1e3 * np.linalg.norm(miss):.2f} mm")
    return bool(np.linalg.norm(miss) < 0.01)


TASKS = {task.__name__: task for task in (go2, g1, panda, cassie, x2, ur5e)}

if __name__ == "__main__":
    if len(sys.argv) < 2 or set(sys.argv[2:]) - TASKS.keys():
        sys.exit(__doc__)
    warnings.filterwarnings("ignore", ".*not supported", dp.DiffphysWarning)
    failed = []
    for name in sys.argv[2:] or TASKS:
        print(f"{name}: ", end="", flush=True)
        failed += [] if TASKS[name](Path(sys.argv[1])) else [name]
    if failed:
        sys.exit(f"These fall short: {', '.join(failed)}")
