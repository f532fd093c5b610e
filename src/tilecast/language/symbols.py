"""What a kernel's variables hold while it is traced, in place of numbers and tiles.

The methods here only forward to the modules that do the work, which import this one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.errors import ArgumentError, KernelError
from tilecast.ir.values import Axis, Value
from tilecast.language.context import current, inside_grid, is_tracing

QUOTE = "\ue000"
"""Brackets the number of a symbol within text, so that an f-string can show a value that only a call will know."""


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: object) -> Any:
        from tilecast.language.arithmetic import apply

        return apply(name, *(operands[::-1] if reflected else operands))

    return method


def _reduction(name: str) -> Callable[..., Tile]:
    def method(tile: Tile, axis: object = None, **options: Any) -> Tile:
        from tilecast.language import advice, reductions

        result: Tile = advice.call_explained(getattr(reductions, name), tile, axis, **options)
        return result

    method.__name__ = name
    return method


def _both(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(name), _operator(name, reflected=True)


class Symbol:
    """Anything that stands for run-time data. Operators on those that are not numbers explain what to write."""

    __array_ufunc__ = None  # NumPy's scalars then leave `scalar * symbol` to us

    __add__, __radd__ = _both("add")
    __sub__, __rsub__ = _both("subtract")
    __mul__, __rmul__ = _both("multiply")
    __truediv__, __rtruediv__ = _both("divide")
    __floordiv__, __rfloordiv__ = _both("floor_divide")
    __mod__, __rmod__ = _both("remainder")
    __pow__, __rpow__ = _both("pow")
    __and__, __rand__ = _both("bitwise_and")
    __or__, __ror__ = _both("bitwise_or")
    __xor__, __rxor__ = _both("bitwise_xor")
    __lshift__, __rlshift__ = _both("bitwise_left_shift")
    __rshift__, __rrshift__ = _both("bitwise_right_shift")
    __lt__, __gt__ = _operator("less"), _operator("greater")
    __le__, __ge__ = _operator("less_equal"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __neg__, __invert__, __abs__ = _operator("negative"), _operator("bitwise_invert"), _operator("abs")

    def __pos__(self) -> Any:
        return self

    def __divmod__(self, other: object) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: object) -> tuple[Any, Any]:
        return other // self, other % self

    def __matmul__(self, other: object) -> Tile:
        from tilecast.language.dots import dot

        return dot(self, other)

    def __bool__(self) -> bool:
        self.refuse()

    def refuse(self) -> NoReturn:
        """Fails because this was taken for a number or a tile."""
        raise NotImplementedError

    def __array__(self, *_: object, **__: object) -> Any:
        raise KernelError(
            f"NumPy cannot take {describe(self)}",
            "Make arrays with tc.empty or tc.zeros, and embed a NumPy table with tc.constant(table).",
        )

    def astype(self, dtype: object, saturate: bool = False) -> Tile:
        from tilecast.language.arithmetic import astype

        return astype(self, dtype, saturate=saturate)


class Numeric(Symbol):
    def __format__(self, _: str) -> str:
        quoted = current().quoted
        quoted.append(self)
        return f"{QUOTE}{len(quoted) - 1}{QUOTE}"

    def __repr__(self) -> str:
        return format(self) if is_tracing() else describe(self)


class Size(int):
    """An array's size that has become a compile-time value."""

    label: str


class Host(Numeric):
    """A weak number that the host works out at each call: a size, a scalar argument, or arithmetic among them.

    `concrete` is its value in the call being traced. `label` says whose size it is.
    """

    def __init__(self, value: Value, concrete: Any, key: int, *, from_sizes: bool, label: str | None = None) -> None:
        self.value = value
        self.concrete = concrete
        self.key = key
        self.from_sizes = from_sizes
        self.label = label

    def __bool__(self) -> bool:
        from tilecast.language.host import decide

        return decide(self)

    def __index__(self) -> int:
        if isinstance(self.concrete, float):
            raise KernelError("a float cannot stand for an integer", "Convert it with int(...).")
        return int(self._static())

    def __float__(self) -> float:
        return float(self._static())

    def __int__(self) -> int:
        return int(self._static())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._static(), digits)

    def __hash__(self) -> int:
        return hash(self._static())

    def __getitem__(self, key: object) -> NoReturn:
        raise self.not_an_array("indexes it")

    __iter__ = None  # NumPy and Python would otherwise take it for a sequence

    def not_an_array(self, use: str) -> ArgumentError:
        name = f"`{self.label or self.value.name}`" if self.label or self.value.name else "this"
        return ArgumentError(f"{name} is {describe(self)}, but the kernel {use}", "Pass an array.")

    def __array__(self, *_: object, **__: object) -> Any:
        return np.asarray(self._static())

    def bit_length(self) -> int:
        return self.__index__().bit_length()

    def _static(self) -> Any:
        from tilecast.language.host import static

        return static(self)


class Tile(Numeric):
    """A tile or a scalar within a program.

    A `weak` one yields to the dtype beside it; `precise` is then the same number worked out in 64 bits. A `positional`
    one has the index dtype because it comes from indices. `factors` are those of the lone product that this is.
    """

    def __init__(self, value: Value, *, weak: bool = False, positional: bool = False) -> None:
        self.held = value
        self.weak = weak
        self.positional = positional
        self.precise: Value | None = None
        self.factors: tuple[Tile, Tile, str | None] | None = None
        self.scope = current().builder.scopes[-1]

    @property
    def visible(self) -> bool:
        return self.held.constant is not None or self.scope in current().builder.scopes

    @property
    def value(self) -> Value:
        self.check_visible()
        return self.held

    def check_visible(self) -> None:
        if not self.visible:
            raise KernelError(
                "this value belongs to a loop or a branch that has ended",
                "Carry it out in a variable that is assigned before the loop or the branch.",
            )

    def like(self, value: Value) -> Tile:
        """The same elements in another arrangement."""
        return Tile(value, positional=self.positional)

    @property
    def dtype(self) -> DType:
        return self.held.dtype

    @property
    def shape(self) -> tuple[int | TileIndex, ...]:
        indices = inside_grid("a tile's shape").tile_indices
        return tuple(indices[each] if isinstance(each, Axis) else each for each in self.value.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Tile:
        from tilecast.language.shapes import permute_tile

        return permute_tile(self, range(self.ndim)[::-1])

    @property
    def mT(self) -> Tile:
        from tilecast.language.shapes import permute_tile

        return permute_tile(self, [*range(self.ndim - 2), -1, -2])

    sum, prod, mean, max, min = map(_reduction, ("sum", "prod", "mean", "max", "min"))
    argmax, argmin, any, all = map(_reduction, ("argmax", "argmin", "any", "all"))
    real, imag = property(_operator("real")), property(_operator("imag"))

    def view(self, dtype: object) -> Tile:
        from tilecast.language.arithmetic import bitcast

        return bitcast(self, dtypes.as_dtype(dtype))

    def reshape(self, *shape: Any) -> Tile:
        from tilecast.language.picks import reshape_tile

        return reshape_tile(self, shape[0] if len(shape) == 1 else shape)

    def __getitem__(self, key: object) -> Tile:
        from tilecast.language.picks import subscript

        return subscript(self, key)

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise KernelError("a tile cannot be changed in place", "Make a new one with tc.where(condition, new, old).")

    def __len__(self) -> int:
        if not self.shape or not isinstance(length := self.shape[0], int):
            raise KernelError(f"{self.description} has no compile-time length", "Reduce it, as with tc.sum.")
        return length

    def __iter__(self) -> Iterator[Tile]:
        return (self[k] for k in range(len(self)))

    def __iadd__(self, other: object) -> Any:  # type: ignore[misc]
        from tilecast.language.dots import accumulate

        fused = accumulate(self, other, any_dtype=True)
        return self + other if fused is None else fused

    @property
    def description(self) -> str:
        shape = self.held.shape
        return _with_article(f"{self.dtype} tile of shape {shape}" if shape else f"{self.dtype} scalar")

    def __index__(self) -> int:
        if self.held.integer is None:
            self.refuse()
        return self.held.integer

    def __float__(self) -> float:
        self.refuse()

    def refuse(self) -> NoReturn:
        raise KernelError(
            f"{self.description} is known only at run time, but Python needs its value while compiling",
            "Choose between values with tc.where(condition, a, b), and look them up in tc.constant(table).",
        )


class TileIndex(Symbol):
    """The variable of a loop over tiles. `bound` is the loop's stop if it runs from 0 to an array's size."""

    def __init__(self, axis: Axis, start: Value, stop: Value, bound: Host | Size | None) -> None:
        self.axis = axis
        self.start = Tile(start, positional=True)
        self.stop = Tile(stop, positional=True)
        self.bound = bound

    @property
    def index(self) -> Tile:
        tracing = inside_grid("a tile index")
        positions = self.start.value + tracing.builder.iota(self.axis, tracing.index)
        return Tile(positions.named(f"{self.axis.name}_index"), positional=True)

    def __repr__(self) -> str:
        return self.axis.name

    def __getitem__(self, key: object) -> NoReturn:
        self.refuse()

    def __len__(self) -> NoReturn:
        raise KernelError(f"the length of `{self}` is not a compile-time value", f"It is {self}.stop - {self}.start.")

    def refuse(self) -> NoReturn:
        raise KernelError(
            f"`{self}` is a tile index, not a number",
            f"Its positions are {self}.index, and its bounds {self}.start and {self}.stop. tc.each(n) gives scalars.",
        )


def describe(item: object) -> str:
    """What something is, for a message."""
    match item:
        case Tile():
            return item.description
        case Host():
            return describe(item.concrete)
        case TileIndex():
            return f"the tile index `{item}`"
        case Symbol():
            return "an array"
        case None:
            return "None"
    return _with_article("int" if isinstance(item, Size) else type(item).__name__)


def _with_article(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeioAEIO' else 'a'} {noun}"


def unquote(text: str) -> list[str | Symbol]:
    """Splits text into its plain pieces and the symbols that were formatted into it."""
    pieces = enumerate(text.split(QUOTE))
    quoted = current().quoted
    return [quoted[int(piece)] if k % 2 and piece.isdigit() else piece for k, piece in pieces if piece]


def spell(text: str) -> str:
    """`text` with the values of this call in place of the symbols within it."""
    return "".join(
        piece if isinstance(piece, str) else str(piece.concrete) if isinstance(piece, Host) else f"<{describe(piece)}>"
        for piece in unquote(text)
    )
