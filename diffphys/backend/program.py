"""The computation of one world, and the programs of its derivatives.

A derivative is identified by its parent program and a recipe: the flags of the inputs and outputs
that take part. It is traced only if no compiled kernel has that key, so a cached gradient costs no
differentiation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp

from diffphys.backend.failure import Failure
from diffphys.backend.jaxprs import Fingerprint, evaluate, plain_type
from diffphys.backend.sharding import without_mesh

Flags = tuple[bool, ...]


def fill_flagged(values: Sequence[Any], flags: Sequence[bool], others: Sequence[Any]) -> list[Any]:
    """A copy of `others` in which the flagged entries are replaced by `values`, in order."""
    each = iter(values)
    return [next(each) if flag else other for flag, other in zip(flags, others, strict=True)]


def tangent_types(avals: Sequence[Any], flags: Flags) -> list[Any]:
    return [aval.to_tangent_aval() for aval in compress(avals, flags)]


class Program:
    failure: Failure | None = None
    """If it is set, the worlds that it flags contribute zero in reverse mode."""

    def __init__(self, jaxpr: Any, opaque: bool = True, failure: Failure | None = None) -> None:
        self.failure = failure
        self.jaxpr, self.opaque = jaxpr, opaque
        """Whether its derivatives are programs too, or JAX differentiates its equations."""
        self._describe(jaxpr.in_avals, jaxpr.out_avals)

    def _describe(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self.inputs, self.outputs = list(map(plain_type, inputs)), list(map(plain_type, outputs))
        self.differentiable = tuple(
            jnp.issubdtype(aval.dtype, jnp.inexact) for aval in self.outputs
        )
        """Which outputs have derivatives."""
        self.x64: bool = jax.config.values["jax_enable_x64"]
        self._derived: dict[tuple[Any, ...], Program] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.inputs)} inputs, {len(self.outputs)} outputs)"

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        return Fingerprint(self.jaxpr)

    @property
    def key(self) -> str:
        """The cache key. Programs with equal keys compute the same function."""
        return f"{self._fingerprint.digest} {self.x64} {self.failure and self.failure.key}"

    @property
    def key_covers_derivatives(self) -> bool:
        return self._fingerprint.covers_derivatives

    def derived(self, kind: type[Derived], *recipe: Flags) -> Program:
        if (kind, recipe) not in self._derived:
            self._derived[kind, recipe] = kind(self, *recipe)
        return self._derived[kind, recipe]

    def pruned(self, used: Flags) -> Program:
        return self if all(used) else self.derived(Pruned, used)

    def restricted(
        self, operands: Sequence[Any], varies: Flags, wanted: Flags
    ) -> Callable[..., Any]:
        """The wanted outputs, as a function of the inputs that vary."""

        def function(*some: Any) -> list[Any]:
            return list(
                compress(evaluate(self.jaxpr, *fill_flagged(some, varies, operands)), wanted)
            )

        return function


class Derived(Program):
    def __init__(self, parent: Program, *recipe: Flags) -> None:
        self.parent, self.recipe, self.opaque = parent, recipe, parent.opaque
        self._describe(*self._types(*recipe))
        self.x64 = parent.x64

    def _types(self, *recipe: Flags) -> tuple[list[Any], list[Any]]:
        raise NotImplementedError

    def _compute(self, operands: Sequence[Any], extra: Sequence[Any]) -> Sequence[Any]:
        """`operands` are the parent's inputs, and `extra` are the others."""
        raise NotImplementedError

    @cached_property
    def jaxpr(self) -> Any:
        count = len(self.parent.inputs)
        with jax.enable_x64(self.x64), without_mesh():
            traced = jax.make_jaxpr(lambda *all: self._compute(all[:count], all[count:]))
            return traced(*self.inputs)

    @property
    def key(self) -> str:
        if not self.key_covers_derivatives:
            return super().key
        return f"{self.parent.key} {type(self).__name__} {self.recipe}"

    @property
    def key_covers_derivatives(self) -> bool:
        return self.parent.key_covers_derivatives


class Pruned(Derived):
    """The parent program with only some of its outputs."""

    def _types(self, *recipe: Flags) -> tuple[list[Any], list[Any]]:
        return self.parent.inputs, list(compress(self.parent.outputs, *recipe))

    def _compute(self, operands: Sequence[Any], extra: Sequence[Any]) -> Sequence[Any]:
        return list(compress(evaluate(self.parent.jaxpr, *operands), *self.recipe))

    def pruned(self, used: Flags) -> Program:
        (before,) = self.recipe
        return self.parent.pruned(tuple(fill_flagged(used, before, before)))

    def derived(self, kind: type[Derived], *recipe: Flags) -> Program:
        """A derivative is taken of the parent, whose `failure` needs all outputs."""
        (before,), (varies, wanted) = self.recipe, recipe
        return self.parent.derived(kind, varies, tuple(fill_flagged(wanted, before, before)))


class Tangent(Derived):
    """The JVP (forward mode): from the tangents of the varying inputs to the wanted outputs'."""

    def _types(self, *recipe: Flags) -> tuple[list[Any], list[Any]]:
        (varies, wanted), parent = recipe, self.parent
        inputs = parent.inputs + tangent_types(parent.inputs, varies)
        return inputs, tangent_types(parent.outputs, wanted)

    def _compute(self, operands: Sequence[Any], extra: Sequence[Any]) -> Sequence[Any]:
        function = self.parent.restricted(operands, *self.recipe)
        return jax.jvp(function, tuple(compress(operands, self.recipe[0])), tuple(extra))[1]

    def pruned(self, used: Flags) -> Program:
        varies, wanted = self.recipe
        return self.parent.derived(Tangent, varies, tuple(fill_flagged(used, wanted, wanted)))


class Cotangent(Derived):
    """The VJP (reverse mode): from the cotangents of some outputs to the varying inputs'."""

    def _types(self, *recipe: Flags) -> tuple[list[Any], list[Any]]:
        (varies, given), parent = recipe, self.parent
        inputs = parent.inputs + tangent_types(parent.outputs, given)
        return inputs, tangent_types(parent.inputs, varies)

    def _compute(self, operands: Sequence[Any], extra: Sequence[Any]) -> Sequence[Any]:
        (varies, given), parent = self.recipe, self.parent

        def pull_back(inputs: Sequence[Any], cotangents: Sequence[Any]) -> tuple[Any, Any]:
            def function(*some: Any) -> tuple[list[Any], list[Any]]:
                outputs = evaluate(parent.jaxpr, *fill_flagged(some, varies, inputs))
                return list(compress(outputs, given)), outputs

            _, back, outputs = jax.vjp(function, *compress(inputs, varies), has_aux=True)
            return list(back(list(cotangents))), outputs

        if parent.failure:
            return parent.failure.cotangents(pull_back, operands, varies, extra)
        return pull_back(operands, extra)[0]

    def pruned(self, used: Flags) -> Program:
        varies, given = self.recipe
        return self.parent.derived(Cotangent, tuple(fill_flagged(used, varies, varies)), given)
