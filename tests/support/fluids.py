"""Tanks of water for the fluids' tests."""

import diffphys as dp

RHO_G = 1000 * 9.81
THICKNESS = 0.1


def tank(length, width=None):
    """A floor and walls of planes, from x = 0 to `length`."""
    normals = {"floor": ((0, 0, 1), 0), "left": ((1, 0, 0), 0), "right": ((-1, 0, 0), -length)}
    if width:
        normals |= {"front": ((0, 1, 0), -width / 2), "back": ((0, -1, 0), -width / 2)}
    return [dp.Plane(name, normal=normal, offset=at) for name, (normal, at) in normals.items()]


def water(length, depth, spacing, width=None, name="water", bottom=0.0, **fields):
    """It is planar unless it has a width."""
    size, position = (length, width or THICKNESS, depth), (length / 2, 0, bottom + depth / 2)
    return dp.Fluid(name, size=size, position=position, spacing=spacing, planar=not width, **fields)


def run(scene, seconds, every=24, **options):
    path = dp.rollout(*scene, round(seconds / scene[1].dt), every=every, **options)
    assert not path.final["diverged"]
    return path
