"""Prints the particle-steps a second of another SPH code. fluid.py runs it in that code's Python.

PYTHON fluid_peers.py PEER SIDE
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def jax_sph(side: int) -> float:
    """A periodic cube without walls, in float32, with its Wendland kernel and its neighbour
    list."""
    import jax
    from jax_sph import partition
    from jax_sph.eos import TaitEoS
    from jax_sph.integrator import si_euler
    from jax_sph.jax_md import space
    from jax_sph.jax_md.partition import Sparse
    from jax_sph.solver import WCSPH

    spacing, box, count, steps = 1 / side, np.ones(3), side**3, 20
    dt, (displacement, shift) = 0.02 * spacing, space.periodic(side=box)
    position = (np.indices((side,) * 3).reshape(3, -1).T + 0.5) * spacing
    velocity, zero = np.sin(2 * np.pi * position[:, [1, 2, 0]]), np.zeros(count)
    state = {"r": position, "tag": zero.astype(int), "u": velocity, "v": velocity}
    state |= dict.fromkeys(["dudt", "dvdt", "nw"], 0 * velocity)
    state |= dict.fromkeys(["drhodt", "p", "dTdt", "T", "kappa", "Cp"], zero)
    state |= {"rho": zero + 1, "mass": zero + spacing**3, "eta": zero + 1e-3}
    state = jax.tree.map(jax.numpy.asarray, state)
    eos = TaitEoS(100.0, 1.0, 0.0, 1.0)
    solver = WCSPH(
        displacement, eos, lambda r: 0 * r, spacing, 3, dt, 10.0, kernel="WC2K", is_rho_evol=True
    )
    options = {"mask_self": False, "format": Sparse, "num_particles_max": count}
    lists = partition.neighbor_list(displacement, box, r_cutoff=2.6 * spacing, **options)
    advance = jax.jit(si_euler(0.0, solver.forward_wrapper(), shift, lambda own: own, None))
    carry = state, lists.allocate(state["r"], num_particles=count)
    carry = jax.block_until_ready(advance(dt, *advance(dt, *carry)))
    start = time.perf_counter()
    for _ in range(steps):
        carry = advance(dt, *carry)
    jax.block_until_ready(carry)
    return count * steps / (time.perf_counter() - start)


def splishsplash(side: int) -> float:
    """Its WCSPH on fluid.py's scene, with y up, on all cores. The walls are particles."""
    import pysplishsplash as sph

    radius, steps = 0.25 / side, 500
    corners = np.indices((2, 2, 2)).reshape(3, -1).T * [1.5, 1.0, 0.5]
    corners = corners + radius * np.sign(corners - 0.1)
    quads = np.array(
        [(1, 5, 7, 3), (0, 2, 6, 4), (4, 6, 7, 5), (0, 1, 3, 2), (2, 3, 7, 6), (0, 4, 5, 1)]
    )
    faces = np.vstack([quads[:, :3], quads[:, [0, 2, 3]]]) + 1
    settings = {"particleRadius": radius, "simulationMethod": 0, "boundaryHandlingMethod": 0}
    settings |= {"cflMethod": 0, "timeStepSize": 0.25 / steps, "WCSPH": {"stiffness": 50000}}
    scene = {
        "Configuration": settings,
        "RigidBodies": [{"geometryFile": "tank.obj", "isWall": True}],
        "FluidBlocks": [{"start": [-radius] * 3, "end": [0.5 + radius] * 3}],
    }
    with tempfile.TemporaryDirectory() as folder:
        lines = ["v {} {} {}".format(*own) for own in corners] + [
            "f {} {} {}".format(*own) for own in faces
        ]
        Path(folder, "tank.obj").write_text("\n".join(lines) + "\n")
        Path(folder, "scene.json").write_text(json.dumps(scene))
        base = sph.Exec.SimulatorBase()
        base.init(
            sceneFile=f"{folder}/scene.json", outputDir=folder, useGui=False, initialPause=False
        )
        base.setValueFloat(base.STOP_AT, 0.25)
        times = []
        base.setTimeStepCB(lambda: times.append(time.perf_counter()))
        base.run()
    return side**3 * (len(times) - 1) / (times[-1] - times[0])


if __name__ == "__main__":
    rate = {"jax_sph": jax_sph, "splishsplash": splishsplash}[sys.argv[1]](int(sys.argv[2]))
    print(f"\nrate {rate}", flush=True)
