"""Matrix products."""

from collections.abc import Callable
from typing import Any

import tilecast as tc
from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.kernels.operands import (
    Array,
    as_rows,
    each,
    require_arrays,
    require_floats,
    require_shape,
    result,
    working_type,
)


@tc.kernel
def matmul(a: Array, b: Array, out: Array | None = None) -> Array:
    """`a @ b` by NumPy's rules: leading axes broadcast, and a vector gains an axis that the result lacks.

    The result has `out`'s dtype, else the operands'. Operands of 8 bits or fewer give float32 or int32.
    """
    require_arrays(a=a, b=b)
    has_rows, has_columns = a.ndim > 1, b.ndim > 1
    a, b = a if has_rows else a[None, :], b if has_columns else b[:, None]
    (m, k), n = a.shape[-2:], b.shape[-1]
    assert b.shape[-2] == k, f"a has {k} columns but b has {b.shape[-2]} rows"
    batches = _broadcast(a.shape[:-2], b.shape[:-2])
    product = result(out, (*batches, *[m] * has_rows, *[n] * has_columns), _product_type(a.dtype, b.dtype))
    c = product if has_columns else product[..., None]
    c = c if has_rows else c[..., None, :]
    if b.ndim == 2:
        a, c = as_rows(a, c)
        batches, m = a.shape[:-2], a.shape[-2]
    in_a, in_b = _locate(a.shape[:-2], batches), _locate(b.shape[:-2], batches)
    for *batch, i, j in tc.grid(*each(batches), m, n):
        acc = tc.zeros((i, j), working_type(tc.result_type(a.dtype, b.dtype)))
        for r in tc.tiles(k):
            acc += a[*in_a(batch), i, r] @ b[*in_b(batch), r, j]
        c[*batch, i, j] = acc
    return product


@tc.kernel
def linear(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    activation: Callable[[Array], Array] | None = None,
    out: Array | None = None,
) -> Array:
    """`activation(x @ weight.T + bias)`, for a weight of shape [outputs, inputs] and `x` of any rank."""
    require_floats(x=x, weight=weight)
    assert weight.ndim == 2, f"weight must have the shape (outputs, inputs), not {weight.shape}"
    n, k = weight.shape
    assert x.shape[-1] == k, f"x has {x.shape[-1]} features but weight takes {k}"
    if bias is not None:
        require_shape("bias", bias, (n,))
    product = result(out, (*x.shape[:-1], n), _product_type(x.dtype, x.dtype))
    x, y = as_rows(x, product)
    for *batch, i, j in tc.grid(*each(x.shape[:-2]), x.shape[-2], n):
        acc = tc.zeros((i, j), working_type(tc.result_type(x.dtype, weight.dtype)))
        for r in tc.tiles(k):
            acc += x[*batch, i, r] @ weight[j, r].T
        if bias is not None:
            acc = acc + bias[j][None, :]
        y[*batch, i, j] = acc if activation is None else activation(acc)
    return product


@tc.kernel
def int4_linear(x: Array, codes: Array, scales: Array, group: int, out: Array | None = None) -> Array:
    """`x @ weight.T` for 4-bit weights, each `(code - 8) * scale`.

    `codes` is uint8 [outputs, inputs / 2], low nibble first. Each `group` inputs share one of `scales`.
    """
    require_floats(x=x, scales=scales)
    require_arrays(codes=codes)
    assert codes.dtype == tc.uint8 and codes.ndim == 2, "codes must be a uint8 matrix, with two weights to a byte"
    weight, group = tc.packed(codes, tc.uint4), tc.static(group)
    assert group > 0, f"group must be positive, not {group}"
    n, k = weight.shape
    assert x.shape[-1] == k, f"x has {x.shape[-1]} features but codes holds {k} weights a row"
    require_shape("scales", scales, (n, (k + group - 1) // group))
    dtype = _product_type(x.dtype, x.dtype)
    product = result(out, (*x.shape[:-1], n), dtype)
    x, y = as_rows(x, product)
    for *batch, i, j in tc.grid(*each(x.shape[:-2]), x.shape[-2], n):
        acc = tc.zeros((i, j), working_type(tc.result_type(dtype, scales.dtype)))
        for r in tc.tiles(k):
            w = (weight[j, r].astype(dtype) - 8) * scales[j, r.index // group]
            acc += x[*batch, i, r] @ w.T
        y[*batch, i, j] = acc
    return product


def _product_type(a: DType, b: DType) -> DType:
    common = tc.result_type(a, b)
    return working_type(common) if max(dtypes.bits(a), dtypes.bits(b)) <= 8 else common


def _broadcast(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    shared = min(len(a), len(b))
    sizes = [*a[: len(a) - shared], *b[: len(b) - shared]]
    for left, right in zip(a[len(a) - shared :], b[len(b) - shared :]):
        if left == right or right == 1:
            sizes.append(left)
        else:
            assert left == 1, f"the leading axes of a, {a}, do not broadcast with those of b, {b}"
            sizes.append(right)
    return tuple(sizes)


def _locate(sizes: tuple[Any, ...], batches: tuple[Any, ...]) -> Callable[[list[Any]], list[Any]]:
    """Takes a position among `batches` to that of an operand whose leading axes, `sizes`, broadcast to them."""
    missing = len(batches) - len(sizes)
    whole = [bool(size == batch) for size, batch in zip(sizes, batches[missing:])]
    return lambda batch: [index if follows else 0 for index, follows in zip(batch[missing:], whole)]
