"""Newton's method with 6 iterations. Reverse mode takes only a single one."""

import mujoco
from mujoco import mjx
from scenes import Scene

from engines import Run
from engines.stepped import compiled
from engines.with_mujoco import position


def prepare(name: str, scene: Scene, variant: str, worlds: int, gradient: bool) -> Run:
    model = mujoco.MjModel.from_xml_string(scene.xml)
    model.opt.iterations = 1 if gradient else 6
    model.opt.ls_iterations = 6
    system, spare = mjx.put_model(model), mujoco.MjData(model)
    rest = mjx.make_data(system)
    run = compiled(
        lambda speeds: rest.replace(qvel=rest.qvel.at[:6].set(speeds)),
        lambda data: mjx.step(system, data),
        lambda data: (data.qpos, data.qvel),
        scene.starts(worlds),
        gradient,
    )
    return lambda: position(model, spare, run(), scene.watched)
