"""Vehicles in a simulation: their state, their ground, their stage and their readouts."""
