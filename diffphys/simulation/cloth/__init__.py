"""Cloth and soft bodies as a system of the step: their build, state, stage and readouts."""
