"""The progress of a fit: its best candidate for Ctrl-C, and a checkpoint file to resume from."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from diffphys.fitting.objective import Candidate
from diffphys.io.npz import read_archive, write_archive
from diffphys.scene.atomic_io import PathLike
from diffphys.scene.errors import located, warn
from diffphys.scene.state import State

KIND, STAGES = "fit's checkpoint", ("search", "descent", "smoothing")
WRITE_INTERVAL = 5.0
"""The shortest time between two writes, in s."""


class Checkpointer:
    """Records what each stage of a fit has found, and saves that to `path` if there is one.

    `problem` is a pytree of everything that determines the result. An existing file is resumed only
    if it holds the same fingerprint of that pytree.
    """

    def __init__(self, path: PathLike | None, problem: Any) -> None:
        self.path = path
        self.fingerprint = _fingerprint(problem) if path else ""
        self.stage_states: dict[str, dict[str, Any]] = {stage: {} for stage in STAGES}
        """For each stage, the arrays from which it resumes. Their keys are stored in the file."""
        self.best: Candidate | None = None
        self.report: Callable[[float, float], None] = lambda done, loss: None
        self._last_write = -np.inf
        if path is not None and Path(path).exists():
            with located(path):
                stored, index = read_archive(path, KIND, STAGES)
                if index.get("fingerprint") == self.fingerprint:
                    self.stage_states = stored
                else:
                    warn("is the checkpoint of another fit, so this one starts afresh.")

    def record(
        self, stage: str, stage_state: dict[str, Any], best: Candidate, loss: float, done: float
    ) -> None:
        """Store a stage's state, write the file if it is due, and report the fraction `done`."""
        self.stage_states[stage] = stage_state
        self.best = best if np.isfinite(loss) else self.best
        if time.monotonic() > self._last_write + WRITE_INTERVAL:
            self.write()
        self.report(done, loss)

    def write(self) -> None:
        if self.path is not None and jax.process_index() == 0:
            write_archive(self.path, KIND, self.stage_states, fingerprint=self.fingerprint)
            self._last_write = time.monotonic()

    def remove_file(self) -> None:
        if self.path is not None:
            Path(self.path).unlink(missing_ok=True)


def _fingerprint(problem: Any) -> str:
    """The SHA-256 of all leaves and their key paths, which include the fields of named tuples.

    The tables that release 0.1.0 did not have are left out, so that its checkpoints still resume.
    """
    nodes = jax.tree.leaves(problem, lambda node: isinstance(node, State))
    states = (node for node in nodes if isinstance(node, State))
    added = {table.key for state in states for table in state._layout.tables if table.added}
    digest = hashlib.sha256()
    for key_path, leaf in jax.tree.leaves_with_path(problem):
        if not (key_path and getattr(key_path[-1], "key", None) in added):
            digest.update(jax.tree_util.keystr(key_path).encode() + np.asarray(leaf).tobytes())
    return digest.hexdigest()
