"""Evaluates tiles at a position, by emitting their formulas."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

from tilecast import dtypes
from tilecast.ir.analysis import ancestors
from tilecast.ir.ops import Call, Elementwise, Inline, Op, results_of, substituted
from tilecast.ir.tile import Access, Arrange, Array, Index, Iota, Load, Pick
from tilecast.ir.values import Type, Value, active, constant
from tilecast.lowering.cpu.frame import Frame, Position
from tilecast.lowering.cpu.memory import Coordinate, Place
from tilecast.lowering.cpu.scratch import Buffer
from tilecast.lowering.cpu.tiles import Use

_TRUE = constant(True, dtypes.bool_)
_STEEPEST = 1 << 12


class Elements:
    """Serves one loop nest, during which no tile that it reads may change.

    A value that is the same in every lane stays a scalar. `fresh` are kept tiles that the nest itself computes, and
    `turned` has transposed copies, by tile and by contiguous axis. `given` are elements that are known already.
    """

    def __init__(self, frame: Frame, fresh: Iterable[Value] = (), given: Mapping[Value, Value] | None = None) -> None:
        self.frame = frame
        self.given = given or {}
        self.fresh = set(fresh)
        self.turned: dict[tuple[Value, int | None], Buffer] = {}
        self._row_depth: int | None = None

    @contextmanager
    def row(self) -> Iterator[None]:
        """Within this, the only loops run along the vectors, so whatever is the same in all lanes goes before them.

        The row's coordinates must be defined by then.
        """
        self._row_depth = len(active().scopes) - 1
        yield
        self._row_depth = None

    def at(self, value: Value, position: Position) -> Value:
        if not value.shape:
            return self.frame.scalar(value)
        if value in self.given:
            return self.given[value]
        if position.along is not None and value.shape[position.along] == 1:
            position = position.first
        return active().once((self, value, position), lambda: self._element(value, position))

    def needs_exact_end(self, leaves: Sequence[Use], axis: int) -> bool:
        """Whether lanes past the end of a row would reach outside the padding of scratch."""
        for leaf in leaves:
            along = leaf.axes[axis]
            if along is not None and (leaf.value, along) not in self.turned:
                buffer = None if leaf.value in self.fresh else self.frame.buffers.get(leaf.value)
                if buffer.minor != along if buffer else isinstance(leaf.value.op, Load | Pick):
                    return True
        return False

    def is_steady(self, loaded: Value, position: Position, length: int) -> bool:
        """Whether a load reads the same element at `length` positions from this one on."""
        op = loaded.op
        assert isinstance(op, Load)
        if position.along is None:
            return True
        return (
            op.mask is None
            and not self.frame.formulas.varies(op.fill, position.along)
            and all(
                each.along != position.along and self._slope(each.value, position, length) == 0 for each in op.indices
            )
        )

    def _element(self, value: Value, position: Position) -> Value:
        frame = self.frame
        if buffer := self.turned.get((value, position.along)):
            return frame.read(buffer, value.dtype, position)
        if frame.formulas.is_kept(value) and value not in self.fresh:
            buffer = frame.buffers[value]
            if position.along in (None, buffer.minor):
                return frame.read(buffer, value.dtype, position)
            spans = [Index(frame.zero, axis, checked=False) for axis in range(len(value.shape))]
            return self._pick(value, spans, position)
        op = value.op
        assert op is not None
        if isinstance(op, Call) and len(op.results) > 1:
            call = active().once((self, op, position), lambda: self.compute(op, position)[0]).op
            assert call is not None
            return results_of(call)[op.results.index(value)].named(value.name)
        return self.compute(op, position)[0].named(value.name)

    def compute(self, op: Op, position: Position) -> Sequence[Value]:
        """The results of an op without effects."""
        builder = active()
        outer, builder.location = builder.location, op.location or builder.location
        results = self._compute(op, position)
        builder.location = outer
        return results

    def _compute(self, op: Op, position: Position) -> Sequence[Value]:
        builder, frame = active(), self.frame
        match op:
            case Elementwise(result, name, operands, exact):
                lanes = [self.at(each, position) for each in operands]
                return [builder.apply(name, *lanes, dtype=result.dtype, exact=exact)]
            case Iota(result):
                first = position.at[0].cast(result.dtype)
                return [first if position.along is None else builder.iota(frame.lanes, result.dtype) + first]
            case Arrange(_, source, axes):
                inner = position.within(axes, len(source.shape), frame.zero)
                depth = self._row_depth if position.along is not None and inner.along is None else None
                if depth is not None and any(x.op in y.ops for y in builder.scopes[depth + 1 :] for x in inner.at):
                    depth = None  # the position itself was worked out inside the loop
                with nullcontext() if depth is None else builder.hoisted(depth):
                    return [self.at(source, inner)]
            case Pick(_, source, indices):
                return [self._pick(source, indices, position)]
            case Load(fill=fill, hint=hint):
                return [self.place(op, position).load(self.at(fill, position), self.mask(op, position), hint)]
            case Call(results, function, operands):
                arguments = tuple(self.at(each, position) for each in operands)
                shape = next((each.shape for each in arguments if each.shape), ())
                outputs = tuple(Value(Type(each.dtype, shape)) for each in results)
                return builder.emit(Call(outputs, function, arguments)).results
            case Inline(result, templates, fallback, operands):
                arguments = tuple(self.at(each, position) for each in operands)
                return [builder.emit(Inline(Value(Type(result.dtype)), templates, fallback, arguments)).result]
        raise AssertionError(f"{type(op).__name__} has no formula")

    # Accesses

    def mask(self, op: Access, position: Position) -> Value:
        return _TRUE if op.mask is None else self.at(op.mask, position)

    def place(self, op: Access, position: Position) -> Place:
        array = substituted(op.array, self.frame.scalar)
        return Place(self.frame, array, [self._coordinate(each, position) for each in op.indices], position)

    def _pick(self, source: Value, indices: Sequence[Index], position: Position) -> Value:
        frame, buffer = self.frame, self.frame.buffers[source]
        sizes, strides = tuple(map(frame.extent, source.shape)), tuple(map(frame.number, buffer.strides))
        coordinates = [self._coordinate(each, position) for each in indices]
        place = Place(frame, Array(buffer.pointer, source.dtype, sizes, strides), coordinates, position)
        return place.load(constant(0, source.dtype), _TRUE)

    def _coordinate(self, index: Index, position: Position) -> Coordinate:
        builder, first = active(), self.at(index.value, position.first)
        if index.along is None:
            slope = self._slope(index.value, position, self.frame.lanes)
            sources = (each.op for each in ancestors([index.value]) if each.shape)
            is_patterned = slope is not None or all(isinstance(op, Elementwise | Arrange | Iota) for op in sources)
            return Coordinate(first, slope, lambda: self.at(index.value, position), index.checked, is_patterned)
        first = builder.apply("add", first, position.at[index.along].cast(first.dtype), exact=not index.checked)
        if index.along != position.along:
            return Coordinate(first, 0, lambda: first, index.checked)
        lanes = self.frame.lanes
        return Coordinate(
            first, 1, lambda: builder.apply("add", builder.iota(lanes, first.dtype), first), index.checked
        )

    def _slope(self, value: Value, position: Position, lanes: int) -> int | None:
        """How much an integer tile grows from lane to lane, if that is a known constant."""
        if position.along is None or not self.frame.formulas.varies(value, position.along):
            return 0
        match value.op:
            case Iota():
                return 1
            case Arrange(_, source, axes):
                return self._slope(source, position.within(axes, len(source.shape), self.frame.zero), lanes)
            case Elementwise(_, name, operands, exact) if exact or value.dtype == self.frame.index:
                slope = None if value in self.frame.buffers else self._combined_slope(name, operands, position, lanes)
                return slope if slope is not None and abs(slope) <= _STEEPEST else None
        return None

    def _combined_slope(self, name: str, operands: Sequence[Value], position: Position, lanes: int) -> int | None:
        if not all(dtypes.is_integer(each.dtype) for each in operands):
            return None
        left = self._slope(operands[0], position, lanes)
        right = self._slope(operands[1], position, lanes) if len(operands) > 1 and left is not None else 0
        if left is None or right is None:
            return None
        factor = operands[-1].integer
        match name:
            case "add":
                return left + right
            case "subtract":
                return left - right
            case "negative":
                return -left
            case "cast" | "convert":
                return left
            case "multiply" if factor is not None:
                return left * factor
            case "quotient" | "floor_divide" if left == 1 and factor and factor > 0 and factor % lanes == 0:
                facts = self.at(operands[0], position.first).facts
                return 0 if facts.multiple % lanes == 0 and (facts.low >= 0 or name == "floor_divide") else None
        return 0 if left == right == 0 and len(operands) <= 2 else None
