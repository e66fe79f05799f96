"""Liquids, by weakly compressible smoothed particle hydrodynamics with density diffusion (δ-SPH).

The particles have equal and constant volumes, and carry their pressure, which follows the
continuity equation. Walls are the shapes' signed distances, and have no particles.
"""
