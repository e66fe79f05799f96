"""Destructibles in a scene: their state, their pieces, their part in a step, and its events."""
