"""Arrays in memory, and the views of them that move no data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NoReturn

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.errors import ArgumentError, KernelError
from tilecast.ir.tile import Array
from tilecast.ir.values import Value, active
from tilecast.language import host, shapes
from tilecast.language.arithmetic import apply
from tilecast.language.context import current
from tilecast.language.host import Extent
from tilecast.language.symbols import Symbol, Tile, describe


class ArrayShape(tuple[Extent, ...]):
    """An array's sizes. Reading more of them than there are is a fault of the arguments."""

    owner: str

    def wrong_rank(self, expected: str) -> ArgumentError:
        return ArgumentError(f"`{self.owner}` has the shape {self}, but the kernel expects its rank to be {expected}")

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int) and not -len(self) <= key < len(self):
            raise self.wrong_rank(f"at least {max(key + 1, -key)}")
        return super().__getitem__(key)


@dataclass(eq=False, repr=False)
class View(Symbol):
    """An array as a kernel sees it. Sizes and strides count elements, which for a `packed` one are nibbles."""

    pointer: Value
    dtype: DType
    sizes: tuple[Extent, ...]
    strides: tuple[Extent, ...]
    packed: bool = False
    name: str | None = None

    def __repr__(self) -> str:
        return self.name or self.pointer.name or "array"

    @property
    def shape(self) -> tuple[Extent, ...]:
        shape = ArrayShape(host.labelled(size, f"{self}.shape[{axis}]") for axis, size in enumerate(self.sizes))
        shape.owner = repr(self)
        return shape

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def size(self) -> Extent:
        return host.labelled(prod(self.sizes), f"{self}.size")

    @property
    def T(self) -> View:
        return self.permuted(range(self.ndim)[::-1])

    @property
    def mT(self) -> View:
        return self.permuted([*range(self.ndim - 2), -1, -2])

    def part(self) -> Array:
        sizes, strides = (tuple(map(host.to_index, each)) for each in (self.sizes, self.strides))
        return Array(self.pointer, self.dtype, sizes, strides, self.packed)

    def derived(self, sizes: Sequence[Extent], strides: Sequence[Extent], offset: Extent = 0) -> View:
        if self.packed:
            host.require(offset % 2 == 0, f"a view of the packed array {self} must start on a whole byte")
            offset = offset // 2
        with active().hoisted(0):
            pointer = active().advance(self.pointer, host.cast(offset, dtypes.int64)).named(self.pointer.name)
        return View(pointer, self.dtype, tuple(sizes), tuple(strides), self.packed)

    def permuted(self, axes: Any) -> View:
        order = shapes.permutation(axes, self.ndim)
        return self.derived([self.sizes[k] for k in order], [self.strides[k] for k in order])

    def sliced(self, key: object) -> View:
        """NumPy's basic indexing."""
        sizes, strides, offset = [], [], 0
        axes = iter(zip(self.sizes, self.strides))
        for item in shapes.expand_key(key, self.ndim, f"`{self}`"):
            if item is None:
                size, stride = 1, 1
            elif isinstance(item, slice):
                size, stride = next(axes)
                start, size, step = _slice_bounds(item, size)
                offset, stride = offset + start * stride, stride * step
            else:
                size, stride = next(axes)
                position = host.integer(item, "an index outside a grid loop")
                inside = (position >= -size) & (position < size)
                host.require(inside, f"the index {position} is outside an axis of {self} of size {size}")
                offset += apply("where", position < 0, position + size, position) * stride
                continue
            sizes.append(size)
            strides.append(stride)
        return self.derived(sizes, strides, offset)

    def reshape(self, *shape: Any) -> View:
        sizes = [host.integer(each, "a size") for each in shapes.as_tuple(shape[0] if len(shape) == 1 else shape)]
        total = prod(self.sizes)
        for k in [k for k, size in enumerate(sizes) if host.same(size, -1)][:1]:
            sizes[k] = _quotient(self.sizes, sizes[:k] + sizes[k + 1 :])
        fitting = prod(sizes) == total
        for size in sizes:
            fitting &= size >= 0
        host.require(fitting, f"{self} of shape {self.sizes} cannot take the shape {tuple(sizes)}")
        return self.derived(sizes, _reshaped_strides(self, sizes))

    def view(self, dtype: object) -> View:
        """The same bytes as another dtype. If its width differs, the last axis grows or shrinks."""
        wanted = dtypes.as_dtype(dtype)
        if self.packed and wanted in dtypes.FOUR_BIT:
            return replace(self, dtype=wanted, name=None)
        return self.reinterpreted(wanted, wanted.itemsize * 8)

    def reinterpreted(self, dtype: DType, width: int) -> View:
        own = 4 if self.packed else self.dtype.itemsize * 8
        sizes, strides = self.sizes, self.strides
        if width != own:
            if not sizes:
                raise KernelError(f"`{self}` has no axes, so it cannot be viewed as a dtype of another width")
            adjacent = (strides[-1] == 1) | (sizes[-1] <= 1) | (prod(sizes) == 0)
            host.require(adjacent, f"the last axis of {self} must be contiguous to view it as {dtype}")
            if width > own:
                whole = sizes[-1] % (width // own) == 0
                for size, stride in zip(sizes[:-1], strides):
                    whole &= (stride % (width // own) == 0) | (size <= 1)
                host.require(whole, f"the rows of {self}, of shape {sizes}, do not hold whole {dtype} values")
            *outer, last = (
                x * (own // width) if own > width else x // (width // own) for x in (*strides[:-1], sizes[-1])
            )
            sizes, strides = (*sizes[:-1], last), (*outer, 1)
        with active().hoisted(0):
            pointer = active().advance(self.pointer, 0, dtypes.uint8 if width == 4 else dtype)
        return View(pointer.named(self.pointer.name), dtype, sizes, strides, packed=width == 4)

    def __getitem__(self, key: object) -> View | Tile:
        from tilecast.language.access import load_subscript

        return load_subscript(self, key) if current().in_grid else self.sliced(key)

    def __setitem__(self, key: object, value: object) -> None:
        from tilecast.language.access import store_subscript

        store_subscript(self, key, value)

    def __iter__(self) -> NoReturn:
        raise KernelError(
            f"`{self}` is an array, which cannot be iterated over", "Loop over tc.grid or range, and index it."
        )

    def refuse(self) -> NoReturn:
        example = ", ".join("ijklmn"[: self.ndim]) or "()"
        raise KernelError(
            f"`{self}` is an array in memory, not a value", f"Load from it inside a grid loop, as in {self}[{example}]."
        )


def as_view(item: object, what: str) -> View:
    if not isinstance(item, View):
        raise KernelError(f"{what} takes an array, not {describe(item)}")
    return item


def packed(bytes: object, dtype: object) -> View:
    """A view of bytes as 4-bit values, low nibble first. Its last axis is twice as long."""
    array, wanted = as_view(bytes, "tc.packed"), dtypes.as_dtype(dtype)
    if wanted not in dtypes.FOUR_BIT:
        raise KernelError(f"tc.packed gives 4-bit values, not {wanted}", "Use tc.int4, tc.uint4 or tc.float4_e2m1fn.")
    if array.dtype not in (dtypes.uint8, dtypes.int8):
        raise ArgumentError(f"tc.packed takes bytes, but {array} holds {array.dtype}", "View it with .view(tc.uint8).")
    return array.reinterpreted(wanted, 4)


def row_major(sizes: Sequence[Extent], last: Extent = 1) -> tuple[Extent, ...]:
    strides = [last]
    for size in sizes[:0:-1]:
        strides.append(strides[-1] * size)
    return tuple(strides[::-1]) if sizes else ()


def _slice_bounds(item: slice, size: Extent) -> tuple[Extent, Extent, int]:
    """The start, the length and the step of a slice, clipped as Python clips them."""
    step = 1 if item.step is None else int(host.static(host.integer(item.step, "a slice's step")))
    if step == 0:
        raise KernelError("a slice's step cannot be 0")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clipped(bound: object, default: Extent) -> Extent:
        if bound is None:
            return default
        at = host.integer(bound, "a slice's bound")
        if not isinstance(negative := at < 0, bool):
            return apply("where", negative, apply("maximum", at + size, low), apply("minimum", at, high))
        return apply("maximum", at + size, low) if negative else apply("minimum", at, high)

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = clipped(item.start, first), clipped(item.stop, last)
    distance = apply("maximum", stop - start if step > 0 else start - stop, 0)
    return apply("maximum", start, 0), (distance + (abs(step) - 1)) // abs(step), step


def _quotient(sizes: Sequence[Extent], divisors: Sequence[Extent]) -> Extent:
    """One product over another, cancelling what they share so that sizes keep their identity."""
    left, rest = list(sizes), []
    for divisor in divisors:
        at = next((k for k, size in enumerate(left) if host.same(size, divisor)), None)
        if at is None:
            rest.append(divisor)
        else:
            del left[at]
    return apply("floor_divide", prod(left), prod(rest))


def _reshaped_strides(array: View, sizes: Sequence[Extent]) -> list[Extent]:
    old = list(zip(array.sizes, array.strides))
    new, before, after = list(sizes), [], []
    while old and new and host.same(old[-1][0], new[-1]):
        after.append(old.pop()[1])
        new.pop()
    while old and new and host.same(old[0][0], new[0]):
        before.append(old.pop(0)[1])
        new.pop(0)
    last = old[-1][1] if old else 1
    dense = True
    for (size, stride), wanted in zip(old, row_major([size for size, _ in old], last)):
        dense &= (stride == wanted) | (size == 1)
    dense |= prod(array.sizes) == 0
    middle = row_major(new, last) if host.decide(dense) else _regrouped_strides(array, old, new)
    return [*before, *middle, *after[::-1]]


def _regrouped_strides(array: View, old: list[tuple[Extent, Extent]], new: list[Extent]) -> list[Extent]:
    """Strides for axes that are not one dense run, where the new axes may still split each of several runs."""
    old = [(size, stride) for size, stride in old if not host.decide(size == 1)]
    strides, left, stride = [], 1, 1
    for size in new[::-1]:
        if host.decide((left == 1) & (size != 1)):
            left, stride = old.pop()
        while host.decide(left % size != 0):
            outer, outer_stride = old.pop()
            problem = f"{array}, of shape {array.sizes} and strides {array.strides}, cannot be reshaped without a copy"
            host.require(outer_stride == left * stride, problem, "Pass a contiguous array.")
            left = left * outer
        strides.append(stride)
        left, stride = left // size, stride * size
    return strides[::-1]
