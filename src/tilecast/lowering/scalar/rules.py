"""Chooses, for each elementwise operation, among C's operator, the target's own instruction and the library."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.ir import integers as simplifier
from tilecast.ir import operations
from tilecast.ir.ops import Elementwise
from tilecast.ir.values import Value, constant
from tilecast.lazy import lazily
from tilecast.lowering.scalar import casts, floats, integers
from tilecast.lowering.scalar.formats import format_of
from tilecast.lowering.scalar.routines import TargetBuilder
from tilecast.targets.target import operation_key

if TYPE_CHECKING:
    from tilecast.lowering.scalar import arithmetic, exponential, logarithm, trigonometry
else:
    arithmetic, exponential, logarithm, trigonometry = lazily(
        "tilecast.lowering.scalar", "arithmetic", "exponential", "logarithm", "trigonometry"
    )

_OPERATORS = operations.COMPARISONS | {"add", "subtract", "multiply", "negative"}
_KNOWN = (operations.LANGUAGE | operations.PRIMITIVES) - operations.COMPLEX


@cache
def _float_rule(name: str) -> Callable[..., Value] | None:
    if name in _OPERATORS or name in floats.RULES:
        return floats.RULES.get(name)
    return (arithmetic.RULES | exponential.RULES | logarithm.RULES | trigonometry.RULES).get(name)


def _is_storage_only(dtype: DType) -> bool:
    return dtypes.is_narrow_float(dtype) or dtype in dtypes.FOUR_BIT


def _holds_exactly(dtype: DType, x: Value) -> bool:
    if dtype not in (dtypes.float16, dtypes.bfloat16) or not dtypes.is_integer(x.dtype):
        return False
    return max(-x.facts.low, x.facts.high) <= 1 << format_of(dtype).precision


class LegalBuilder(TargetBuilder):
    """Emits only legal operations, whatever it is asked for."""

    def _simplified(self, name: str, operands: tuple[Value, ...], dtype: DType, exact: bool) -> Value:
        legal = None
        if name == "bitcast":
            operands = (self._bitcast_source(operands[0], dtype),)
        elif name in _KNOWN and name != "where" and any(each.constant is None for each in operands):
            legal = self._replacement(name, operands, dtype, exact)
        return legal or super()._simplified("divide" if name == "ieee_divide" else name, operands, dtype, exact)

    def _bitcast_source(self, x: Value, dtype: DType) -> Value:
        if dtype in dtypes.FOUR_BIT:
            return x & 15 if x.dtype == dtypes.uint8 and x.facts.high > 15 else x
        if isinstance(x.op, Elementwise) and x.op.name == "bitcast" and x.op.operands[0].dtype not in dtypes.FOUR_BIT:
            return x.op.operands[0]
        return x

    def _replacement(self, name: str, operands: tuple[Value, ...], dtype: DType, exact: bool) -> Value | None:
        """None if the operation is legal as it stands."""
        source = operands[0].dtype
        storage_only = _is_storage_only(source)
        if name in operations.CONVERSIONS:
            if name == "convert" and not (storage_only or _is_storage_only(dtype)):
                return None
            return self._conversion(operands[0], dtype, saturates=name == "saturate")
        if dtypes.is_float(source) and (shortcut := floats.shortcut(name, operands)):
            return shortcut
        if native := self._native(operation_key(name, source), operands, dtype):
            return native
        if storage_only:
            return self._widened(name, operands, dtype)
        if self.fast_math and source == dtypes.float32 and name in exponential.FAST_RULES:
            return exponential.FAST_RULES[name](*operands)
        rule = _float_rule(name) if dtypes.is_float(source) else integers.RULES.get(name)
        if rule is None:
            return None
        if dtypes.is_integer(source) and len(operands) == 2:
            simpler = simplifier.simplify(name, operands, exact)
            if simpler is not None:
                return simpler if isinstance(simpler, Value) else constant(simpler, dtype)
        return rule(*operands)

    def _conversion(self, x: Value, dtype: DType, *, saturates: bool) -> Value:
        if x.dtype == dtype and not saturates:
            return x
        if dtype == dtypes.float32 and (whole := self._whole(x)):
            return whole.cast(dtype)
        native = self._native(operation_key("saturate" if saturates else "cast", x.dtype, dtype), (x,), dtype)
        result = native or (casts.saturate if saturates else casts.cast)(x, dtype)
        if _holds_exactly(dtype, x) and operation_key("subtract", dtype) not in self.native:
            self.once(("whole", result), lambda: x)
        return result

    def _whole(self, x: Value) -> Value | None:
        """The integer that a narrow float was made from, if that was exact."""
        source = self.once(("whole", x), lambda: x)
        return None if source is x else source.cast(dtypes.int32)

    def _whole_sum(self, name: str, operands: tuple[Value, ...], dtype: DType) -> Value | None:
        """A sum of small integers, such as a code less its zero point, needs no rounding."""
        if name not in ("add", "subtract") or (left := self._whole(operands[0])) is None:
            return None
        known = operands[1].constant
        if isinstance(known, float) and known.is_integer() and abs(known) < 1 << 16:
            return self.apply(name, left, int(known)).cast(dtype)
        right = self._whole(operands[1])
        return None if right is None else self.apply(name, left, right).cast(dtype)

    def _native(self, key: str, operands: tuple[Value, ...], dtype: DType) -> Value | None:
        for candidate in (f"fast_{key}", key) if self.fast_math else (key,):
            if candidate in self.native:
                return self.apply(candidate, *operands, dtype=dtype)
        return None

    def _widened(self, name: str, operands: tuple[Value, ...], dtype: DType) -> Value:
        """float32 has over twice a narrow float's bits, so rounding its + - * / or sqrt again changes nothing."""
        if dtypes.is_float(operands[0].dtype):
            if total := self._whole_sum(name, operands, dtype):
                return total
            if rule := floats.rule_on_bits(name, operands[0].dtype):
                return rule(*operands)
            if name == "fma":
                return arithmetic.narrow_fma(*operands)
        return self.apply(name, *map(casts.widened, operands)).cast(dtype)
