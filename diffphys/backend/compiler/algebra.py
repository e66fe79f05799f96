"""Arithmetic on nodes, with constant folding and algebraic simplification.

The results are XLA's, with two exceptions: a product with a constant zero is zero even if the other
factor is not finite, and a sum with a constant zero keeps the sign of a zero.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from diffphys.backend.compiler.graph import BOOL, SCALAR, Graph, Node

FOLDS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "rem": np.fmod,
    "neg": np.negative,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "select": np.where,
    "fabs": np.abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "roundeven": np.rint,
    "convert": lambda a: a,
}


class Algebra(Graph):
    def apply(self, op: str, dtype: str, *args: Node, attribute: Any = None) -> Node:
        """An elementwise operation, as it stands."""
        extent, known = SCALAR, True
        for arg in args:
            if arg.extent != SCALAR:
                extent = arg.extent
            known = known and arg.op == "constant"
        if known and op in FOLDS:
            with np.errstate(all="ignore"):
                numbers = FOLDS[op](*(arg.attribute for arg in args)).astype(dtype)
            return self.constant(numbers, dtype, extent)
        return self.pure(op, dtype, args, attribute, extent)

    def like(self, node: Node, number: Any) -> Node:
        return self.constant(np.array(number).astype(node.dtype), node.dtype)

    def add(self, a: Node, b: Node) -> Node:
        if a.dtype == BOOL:
            return self.or_(a, b)
        if a.value == 0 or b.value == 0:
            return b if a.value == 0 else a
        if b.op == "neg":
            return self.sub(a, b.args[0])
        if a.op == "neg":
            return self.sub(b, a.args[0])
        return self._commutative("add", a, b)

    def sub(self, a: Node, b: Node) -> Node:
        if a.value == 0 or b.value == 0:
            return a if b.value == 0 else self.neg(b)
        if b.op == "neg":
            return self.add(a, b.args[0])
        if a.op == "neg":
            return self.neg(self.add(a.args[0], b))
        return self.apply("sub", a.dtype, a, b)

    def neg(self, a: Node) -> Node:
        return a.args[0] if a.op == "neg" else self.apply("neg", a.dtype, a)

    def mul(self, a: Node, b: Node) -> Node:
        if a.dtype == BOOL:
            return self.and_(a, b)
        if a.value is not None:
            a, b = b, a
        if a.value is None or b.value is None:
            if b.value in (0, 1, -1):
                return b if b.value == 0 else a if b.value == 1 else self.neg(a)
            if a.op == "neg":
                return self.neg(self.mul(a.args[0], b))
            if b.op == "neg":
                return self.neg(self.mul(a, b.args[0]))
        return self._commutative("mul", a, b)

    def div(self, a: Node, b: Node) -> Node:
        if b.value == 1:
            return a
        if a.dtype[0] != "f":
            quotient = self.apply("div", a.dtype, a, self._safe_divisor(a, b))
            return self.select(self.eq(b, self.like(b, 0)), self.like(a, -1), quotient)
        if a.value == 0 and b.value is None:
            return a
        if b.value and abs(np.frexp(b.value)[0]) == 0.5 and 1e-30 < abs(b.value) < 1e30:
            return self.mul(a, self.like(b, 1 / b.value))
        return self.apply("div", a.dtype, a, b)

    def rem(self, a: Node, b: Node) -> Node:
        if a.dtype[0] == "f":
            return self.apply("rem", a.dtype, a, b)
        rest = self.apply("rem", a.dtype, a, self._safe_divisor(a, b))
        return self.select(self.eq(b, self.like(b, 0)), a, rest)

    def _safe_divisor(self, a: Node, b: Node) -> Node:
        """1 where the processor's integer division would trap."""
        traps = self.eq(b, self.like(b, 0))
        if a.dtype[0] == "i":
            lowest = self.eq(a, self.like(a, np.iinfo(a.dtype).min))
            traps = self.or_(traps, self.and_(lowest, self.eq(b, self.like(b, -1))))
        return self.select(traps, self.like(b, 1), b)

    def and_(self, a: Node, b: Node) -> Node:
        for one, other in ((a, b), (b, a)):
            if one.value == 0 or other.value is True or a is b:
                return one
        return self._commutative("and", a, b)

    def or_(self, a: Node, b: Node) -> Node:
        for one, other in ((a, b), (b, a)):
            if one.value is True or other.value == 0 or a is b:
                return one
        return self._commutative("or", a, b)

    def xor(self, a: Node, b: Node) -> Node:
        return self._commutative("xor", a, b)

    def not_(self, a: Node) -> Node:
        return self._negated(a) or self.xor(a, self.like(a, -1))

    def eq(self, a: Node, b: Node) -> Node:
        return self.apply("eq", BOOL, a, b)

    def ne(self, a: Node, b: Node) -> Node:
        return self.apply("ne", BOOL, a, b)

    def lt(self, a: Node, b: Node) -> Node:
        return self.apply("lt", BOOL, a, b)

    def le(self, a: Node, b: Node) -> Node:
        return self.apply("le", BOOL, a, b)

    def select(self, condition: Node, yes: Node, no: Node) -> Node:
        if condition.value is not None or yes is no:
            return yes if condition.value else no
        if plain := self._negated(condition):
            return self.select(plain, no, yes)
        if yes.op == "select" and yes.args[0] is condition:
            return self.select(condition, yes.args[1], no)
        if no.op == "select" and no.args[0] is condition:
            return self.select(condition, yes, no.args[2])
        return self.apply("select", yes.dtype, condition, yes, no)

    def maximum(self, a: Node, b: Node) -> Node:
        return self.or_(a, b) if a.dtype == BOOL else self._extreme(a, b, largest=True)

    def minimum(self, a: Node, b: Node) -> Node:
        return self.and_(a, b) if a.dtype == BOOL else self._extreme(a, b, largest=False)

    def clamp(self, low: Node, a: Node, high: Node) -> Node:
        return self.minimum(self.maximum(a, low), high)

    def _extreme(self, a: Node, b: Node, largest: bool) -> Node:
        """A NaN on either side wins. The comparison alone lets one in `b` through."""
        if a is b:
            return a
        if b.op == "constant":
            a, b = b, a
        chosen = self.select(self.lt(b, a) if largest else self.lt(a, b), a, b)
        return self.select(self.ne(a, a), a, chosen) if a.dtype[0] == "f" else chosen

    def absolute(self, a: Node) -> Node:
        if a.dtype[0] == "f":
            return self.apply("fabs", a.dtype, a.args[0] if a.op == "neg" else a)
        return self.select(self.lt(a, self.like(a, 0)), self.neg(a), a)

    def convert(self, a: Node, dtype: str) -> Node:
        """A float that becomes an integer saturates, and NaN becomes 0."""
        if a.dtype == dtype:
            return a
        if dtype == BOOL:
            return self.ne(a, self.like(a, 0))
        if a.dtype == BOOL:
            return self.select(a, self.constant(1, dtype), self.constant(0, dtype))
        result = self.apply("convert", dtype, a)
        if a.dtype[0] == "f" and dtype[0] != "f":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            result = self.select(self.le(a, self.like(a, low)), self.constant(low, dtype), result)
            result = self.select(self.le(self.like(a, high), a), self.constant(high, dtype), result)
            result = self.select(self.ne(a, a), self.constant(0, dtype), result)
        return result

    def bitcast(self, a: Node, dtype: str) -> Node:
        if a.op == "constant":
            return self.constant(a.attribute.view(dtype), dtype, a.extent)
        return a if a.dtype == dtype else self.apply("bitcast", dtype, a)

    def shift(self, op: str, a: Node, count: Node, signed: bool = False) -> Node:
        """A count beyond the width shifts all bits out."""
        count = self.bitcast(count, "u" + a.dtype[1])
        last = self.like(count, 8 * int(a.dtype[1]) - 1)
        bits = self.bitcast(a, ("i" if signed else "u") + a.dtype[1])
        moved = self.apply(
            op, bits.dtype, bits, self.bitcast(self.minimum(count, last), bits.dtype)
        )
        if not signed:
            moved = self.select(self.le(count, last), moved, self.like(moved, 0))
        return self.bitcast(moved, a.dtype)

    def _commutative(self, op: str, a: Node, b: Node) -> Node:
        return self.apply(op, a.dtype, a, b) if a.id < b.id else self.apply(op, a.dtype, b, a)

    def _negated(self, a: Node) -> Node | None:
        """The flag that this one is the negation of. `True` is the first node of every graph."""
        return a.args[1] if a.op == "xor" and a.args[0].value is True else None
