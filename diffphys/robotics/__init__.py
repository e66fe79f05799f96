"""Generalised coordinates, and the tools of control engineering that work in them."""
