"""Each engine has `prepare(name, scene, variant, worlds, gradient)`, which gives a `Run`."""

from collections.abc import Callable
from typing import Any

Run = Callable[[], Any]
"""Runs for 1 s and keeps every step's state, or takes a gradient. Gives the watched position."""
