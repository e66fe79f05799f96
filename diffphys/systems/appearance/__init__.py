"""Shapes that are drawn, and take no part in the physics."""
