"""Prints the particle-steps a second of another SPH code. fluid.py runs it in that code's Python.

PYTHON fluid_peers.py PEER SIDE
"""

import sys
import time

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


if __name__ == "__main__":
    print({"jax_sph": jax_sph}[sys.argv[1]](int(sys.argv[2])))
