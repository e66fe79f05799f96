"""The normal equations of all segments, and the elimination of their shifts.

A segment's shifts meet only the shared values and, if the windows are tied, the shifts of its
neighbours. So a Schur complement eliminates them in a time that is linear in the segments, as
bundle adjustment eliminates its points (Triggs, McLauchlan, Hartley and Fitzgibbon 2000).
"""

from typing import NamedTuple

import numpy as np

from diffphys.fitting.linearization import Linearization
from diffphys.fitting.objective import Candidate, Objective


class NormalEquations(NamedTuple):
    """The rows of the shared values add up over the segments."""

    gradient: np.ndarray
    """`(segments, unknowns)`."""
    hessian: np.ndarray
    """`(segments, unknowns, unknowns)`."""
    coupling: np.ndarray | None
    """`(segments - 1, shifts, shifts)`: the Hessian between a segment's shifts and the next's."""
    shared: int

    @classmethod
    def of(
        cls, objective: Objective, segments: np.ndarray, at: Candidate, model: Linearization
    ) -> "NormalEquations":
        """Those of the data and of the gaps between tied windows, without the priors."""
        shared, gradient, hessian = len(at.point), model.scores.sum(1), model.hessian.copy()
        if not (ties := objective.ties):
            return cls(gradient, hessian, None, shared)
        gaps = ties.gaps(segments, model.ends, at.shifts[segments])
        own = model.end_jacobian * ties.weights[segments, :, None]
        following = -(ties.weights * ties.next_sigmas)[segments[:-1]]
        gradient += np.einsum("pgu,pg->pu", own, gaps)
        gradient[1:, shared:] += following * gaps[:-1]
        hessian += own.swapaxes(1, 2) @ own
        cross = own[:-1] * following[..., None]
        hessian[1:, shared:, :shared] += cross[..., :shared]
        hessian[1:, :shared, shared:] += cross[..., :shared].swapaxes(1, 2)
        hessian[1:, shared:, shared:] += following[..., None] ** 2 * np.eye(following.shape[1])
        return cls(gradient, hessian, cross[..., shared:].swapaxes(1, 2), shared)

    @property
    def diagonal(self) -> np.ndarray:
        return np.diagonal(self.hessian, axis1=1, axis2=2)

    def plus_diagonal(self, diagonal: np.ndarray) -> "NormalEquations":
        unit = np.eye(self.gradient.shape[1])
        return self._replace(hessian=self.hessian + diagonal[..., None] * unit)

    def restricted(self, free: np.ndarray) -> "NormalEquations":
        """The equations with zeros for all unknowns but the `free` ones."""
        coupling, shifts = self.coupling, free[:, self.shared :]
        if coupling is not None:
            coupling = coupling * shifts[:-1, :, None] * shifts[1:, None]
        hessian = self.hessian * free[:, None] * free[..., None]
        return NormalEquations(self.gradient * free, hessian, coupling, self.shared)

    def schur_complement(self) -> tuple[np.ndarray, np.ndarray]:
        """With the blocks [[A, B], [B^T, D]], return A - B D^-1 B^T and -D^-1 B^T.

        The second is the response of each segment's optimal shifts to the shared values.
        """
        shared, hessian = self.shared, self.hessian
        response = -self._solve_shifts(hessian[:, shared:, :shared])
        reduced = hessian[:, :shared, :shared] + hessian[:, :shared, shared:] @ response
        return reduced.sum(0), response

    def step(self) -> np.ndarray:
        """The Newton step, as `(segments, unknowns)`."""
        reduced, response = self.schur_complement()
        of_values, of_shifts = np.split(self.gradient, [self.shared], 1)
        gradient = of_values.sum(0) + np.einsum("pos,po->s", response, of_shifts)
        step = -np.linalg.solve(reduced, gradient)
        shifts = response @ step - self._solve_shifts(of_shifts[..., None])[..., 0]
        return np.hstack([np.tile(step, (len(shifts), 1)), shifts])

    def _solve_shifts(self, right: np.ndarray) -> np.ndarray:
        """Solve D x = right. With tied windows, D is block tridiagonal (the Thomas algorithm)."""
        blocks = self.hessian[:, self.shared :, self.shared :]
        if self.coupling is None:
            return np.linalg.solve(blocks, right)
        blocks, right = blocks.copy(), right.copy()
        for k, coupling in enumerate(self.coupling):
            factor = np.linalg.solve(blocks[k], coupling).T
            blocks[k + 1] -= factor @ coupling
            right[k + 1] -= factor @ right[k]
        right[-1] = np.linalg.solve(blocks[-1], right[-1])
        for k, coupling in reversed(list(enumerate(self.coupling))):
            right[k] = np.linalg.solve(blocks[k], right[k] - coupling @ right[k + 1])
        return right
