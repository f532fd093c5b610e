"""Kernels that the benchmarks time besides `tilecast.kernels`, written as a user would."""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType

import tilecast as tc


def _load_contract() -> ModuleType:
    """By path, since any installed package named `tests` would hide ours."""
    spec = importlib.util.spec_from_file_location("contract", Path(__file__).parents[1] / "tests" / "contract.py")
    module = sys.modules["contract"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


contract = _load_contract()


def scaled_gelu(x, weight, bias, out):
    for i, j in tc.grid(*x.shape):
        z = x[i, j].astype(tc.float32) * weight[j][None, :] + bias[j][None, :]
        out[i, j] = 0.5 * z * (1 + tc.tanh(0.7978845608028654 * (z + 0.044715 * z * z * z)))
    return out


gelu = tc.kernel(scaled_gelu)
fast_gelu = tc.kernel(fast_math=True)(scaled_gelu)


@tc.kernel
def add(x, y, out=None):
    z = tc.empty(x.shape, x.dtype) if out is None else out
    for i in tc.grid(x.shape[0]):
        z[i] = x[i] + y[i]
    return z


@tc.kernel
def gated_linear(x, gate, up):
    """Two accumulators in one loop."""
    (m, k), n = x.shape, gate.shape[0]
    y = tc.empty((m, n), x.dtype)
    for i, j in tc.grid(m, n):
        opening, value = tc.zeros((i, j), tc.float32), tc.zeros((i, j), tc.float32)
        for r in tc.tiles(k):
            rows = x[i, r]
            opening += rows @ gate[j, r].T
            value += rows @ up[j, r].T
        y[i, j] = opening * tc.sigmoid(opening) * value
    return y


@tc.kernel
def scaled_residual(x, scale, weight, residual):
    """A prologue on one operand, and an epilogue that reads a matrix."""
    (m, k), n = x.shape, weight.shape[1]
    y = tc.empty((m, n), x.dtype)
    for i, j in tc.grid(m, n):
        acc = tc.zeros((i, j), tc.float32)
        for r in tc.tiles(k):
            acc += (x[i, r] * scale[r][None, :]) @ weight[r, j]
        y[i, j] = acc + residual[i, j]
    return y


@tc.kernel(fast_math=True)
def windowed_attention(q, k, v, window):
    """Each query sees the `window` keys up to its own. Neighbouring query heads share their K and V."""
    heads, n, d = q.shape
    group = heads // k.shape[0]
    out = tc.empty(q.shape, q.dtype)
    for h, i in tc.grid(tc.each(heads), n):
        query = q[h, i, :]
        top = tc.full((i,), -1e30, tc.float32)
        total = tc.zeros((i,), tc.float32)
        acc = tc.zeros((i, d), tc.float32)
        for j in tc.tiles(max(i.start - window, 0), i.stop):
            score = query @ k[h // group, j, :].T * d**-0.5
            behind = i.index[:, None] - j.index[None, :]
            score = tc.where((behind >= 0) & (behind < window), score, -tc.inf)
            new_top = tc.maximum(top, tc.max(score, axis=1))
            weight, decay = tc.exp(score - new_top[:, None]), tc.exp(top - new_top)
            acc = acc * decay[:, None] + weight.astype(v.dtype) @ v[h // group, j, :]
            total = total * decay + tc.sum(weight, axis=1)
            top = new_top
        out[h, i, :] = acc / total[:, None]
    return out


@tc.kernel
def paired_linear(x, mean, spread, noise):
    """Two accumulators that share their rows, and an epilogue with an exponential and a further matrix."""
    (m, k), n = x.shape, mean.shape[1]
    y = tc.empty((m, n), x.dtype)
    for i, j in tc.grid(m, n):
        center, width = tc.zeros((i, j), tc.float32), tc.zeros((i, j), tc.float32)
        for r in tc.tiles(k):
            rows = x[i, r]
            center += rows @ mean[r, j]
            width += rows @ spread[r, j]
        y[i, j] = center + tc.exp(0.5 * width) * noise[i, j]
    return y


@tc.kernel(fast_math=True)
def prefix_attention(q, k, v, lengths):
    """Every query sees its head's first `lengths` keys, and the keys up to its own. Heads share their K and V."""
    heads, n, d = q.shape
    group = heads // k.shape[0]
    out = tc.empty(q.shape, q.dtype)
    for h, i in tc.grid(tc.each(heads), n):
        query, prefix = q[h, i, :], lengths[h]
        top = tc.full((i,), -tc.inf, tc.float32)
        total = tc.zeros((i,), tc.float32)
        acc = tc.zeros((i, d), tc.float32)
        for j in tc.tiles(max(i.stop, prefix)):
            score = query @ k[h // group, j, :].T / d**0.5
            hidden = (j.index[None, :] > i.index[:, None]) & (j.index[None, :] >= prefix)
            score = tc.where(hidden, -tc.inf, score)
            new_top = tc.maximum(top, tc.max(score, axis=1))
            weight, decay = tc.exp(score - new_top[:, None]), tc.exp(top - new_top)
            acc = acc * decay[:, None] + weight.astype(v.dtype) @ v[h // group, j, :]
            total = total * decay + tc.sum(weight, axis=1)
            top = new_top
        out[h, i, :] = acc / total[:, None]
    return out


def _rescored_attention(q, k, v, table, rescore):
    """Causal attention whose scores pass through `rescore(score, table, h, i, j)`."""
    heads, n, d = q.shape
    out = tc.empty(q.shape, q.dtype)
    for h, i in tc.grid(tc.each(heads), n):
        query = q[h, i, :]
        top = tc.full((i,), -1e30, tc.float32)
        total = tc.zeros((i,), tc.float32)
        acc = tc.zeros((i, d), tc.float32)
        for j in tc.tiles(i.stop):
            score = rescore(query @ k[h, j, :].T * d**-0.5, table, h, i, j)
            score = tc.where(i.index[:, None] >= j.index[None, :], score, -tc.inf)
            new_top = tc.maximum(top, tc.max(score, axis=1))
            weight, decay = tc.exp(score - new_top[:, None]), tc.exp(top - new_top)
            acc = acc * decay[:, None] + weight.astype(v.dtype) @ v[h, j, :]
            total = total * decay + tc.sum(weight, axis=1)
            top = new_top
        out[h, i, :] = acc / total[:, None]
    return out


rescored_attention = tc.kernel(fast_math=True)(_rescored_attention)
exact_attention = tc.kernel(_rescored_attention)


@tc.kernel
def wide_residual(x, weight, residual):
    """An epilogue that reads and writes float32."""
    (m, k), n = x.shape, weight.shape[1]
    y = tc.empty((m, n), tc.float32)
    for i, j in tc.grid(m, n):
        acc = tc.zeros((i, j), tc.float32)
        for r in tc.tiles(k):
            acc += x[i, r] @ weight[r, j]
        y[i, j] = acc + residual[i, j]
    return y


@tc.kernel
def normed_linear(x, weight):
    """A reduction of one operand beside its product."""
    (m, k), n = x.shape, weight.shape[1]
    y = tc.empty((m, n), x.dtype)
    for i, j in tc.grid(m, n):
        acc, squares = tc.zeros((i, j), tc.float32), tc.zeros((i,), tc.float32)
        for r in tc.tiles(k):
            rows = x[i, r]
            acc += rows @ weight[r, j]
            squares += tc.sum(rows.astype(tc.float32) ** 2, axis=1)
        y[i, j] = acc * tc.rsqrt(squares / k)[:, None]
    return y


@tc.kernel
def gathered_linear(x, weight, rows):
    """An operand whose rows are picked by a table."""
    (k, n), m = weight.shape, rows.shape[0]
    y = tc.empty((m, n), x.dtype)
    for i, j in tc.grid(m, n):
        acc, picked = tc.zeros((i, j), tc.float32), rows[i]
        for r in tc.tiles(k):
            acc += x[picked, r] @ weight[r, j]
        y[i, j] = acc
    return y
