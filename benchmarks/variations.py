"""Variations of GEMM and attention, each against the plain kernel that it varies, at equal work in its products."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import tilecast as tc
from benchmarks import kernels as own
from benchmarks.kernels import contract
from benchmarks.model import Call, Operand, Rival, Workload

bf16 = tc.bfloat16

Rescore = Callable[[Tensor, int, Tensor, Tensor], Tensor]
"""From a head's scores, its number, and the queries' and keys' positions."""


def gated_linear(m: int, n: int, k: int) -> Workload:
    def rivals(x: Tensor, gate: Tensor, up: Tensor) -> dict[str, Rival]:
        return {"plain kernel": Rival(partial(contract.matmul, x, torch.cat([gate, up]).T), ceiling=True)}

    return Workload(
        f"gated-linear-bf16-{m}x{n}x{k}",
        (Operand((m, k), bf16), *[Operand((n, k), bf16, scale=k**-0.5)] * 2),
        {"kernel": Call(own.gated_linear)},
        rivals,
        lambda x, gate, up: functional.silu(x.double() @ gate.double().T) * (x.double() @ up.double().T),
        4 * m * n * k,
        "FLOP",
    )


def _product(
    name: str, call: Call, sizes: tuple[int, int, int], others: tuple[Operand, ...], reference: Callable[..., Tensor]
) -> Workload:
    """The operands are `x`, `weight` and the `others`."""
    m, n, k = sizes
    return Workload(
        f"{name}-bf16-{m}x{n}x{k}",
        (Operand((m, k), bf16), Operand((k, n), bf16, scale=k**-0.5), *others),
        {"kernel": call},
        lambda x, weight, *_: {"plain kernel": Rival(partial(contract.matmul, x, weight), ceiling=True)},
        reference,
        2 * m * n * k,
        "FLOP",
    )


def scaled_residual(m: int, n: int, k: int) -> Workload:
    return _product(
        "scaled-residual",
        Call(own.scaled_residual, lambda x, weight, scale, residual: (x, scale, weight, residual)),
        (m, n, k),
        (Operand((k,), bf16), Operand((m, n), bf16)),
        lambda x, weight, scale, residual: (x * scale).double() @ weight.double() + residual,
    )


def wide_residual(m: int, n: int, k: int) -> Workload:
    def reference(x: Tensor, weight: Tensor, residual: Tensor) -> Tensor:
        return x.double() @ weight.double() + residual

    return _product("f32-residual", Call(own.wide_residual), (m, n, k), (Operand((m, n), tc.float32),), reference)


def normed_linear(m: int, n: int, k: int) -> Workload:
    def reference(x: Tensor, weight: Tensor) -> Tensor:
        return functional.rms_norm(x.double(), (k,)) @ weight.double()

    return _product("normed-linear", Call(own.normed_linear), (m, n, k), (), reference)


def gathered_linear(m: int, n: int, k: int) -> Workload:
    rows = torch.from_numpy(np.random.default_rng(0).permutation(m).astype(np.int32))
    call = Call(own.gathered_linear, lambda x, weight: (x, weight, rows.to(x.device)))
    return _product("gathered-linear", call, (m, n, k), (), lambda x, weight: x[rows].double() @ weight.double())


def paired_linear(m: int, n: int, k: int) -> Workload:
    def rivals(x: Tensor, mean: Tensor, spread: Tensor, _: Tensor) -> dict[str, Rival]:
        return {"plain kernel": Rival(partial(contract.matmul, x, torch.cat([mean, spread], dim=1)), ceiling=True)}

    return Workload(
        f"paired-linear-bf16-{m}x{n}x{k}",
        (Operand((m, k), bf16), *[Operand((k, n), bf16, scale=k**-0.5)] * 2, Operand((m, n), bf16)),
        {"kernel": Call(own.paired_linear)},
        rivals,
        lambda x, mean, spread, noise: x.double() @ mean.double() + (x.double() @ spread.double() / 2).exp() * noise,
        4 * m * n * k,
        "FLOP",
    )


def windowed_attention(heads: int, shared: int, n: int, dim: int, window: int) -> Workload:
    call = Call(own.windowed_attention, lambda *operands: (*operands, window))
    scores = window * n - window * (window - 1) // 2
    return _attention(
        "windowed", call, (heads, shared, n, dim), scores, _hiding(lambda i, j: (j > i) | (i - j >= window))
    )


def prefix_attention(heads: int, shared: int, n: int, dim: int, prefix: int) -> Workload:
    def arguments(q: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        return q, *others, torch.full((heads,), prefix, dtype=torch.int32, device=q.device)

    call, scores = Call(own.prefix_attention, arguments), n * (n + 1) // 2 + prefix * (prefix - 1) // 2
    return _attention("prefix", call, (heads, shared, n, dim), scores, _hiding(lambda i, j: (j > i) & (j >= prefix)))


def alibi_attention(heads: int, n: int, dim: int) -> Workload:
    return _rescored(
        "alibi",
        (heads, n, dim),
        lambda: 2 ** torch.linspace(-1, -8, heads),
        lambda score, slopes, h, i, j: score + slopes[h] * (j.index[None, :] - i.index[:, None]),
        lambda score, slopes, h, i, j: score + slopes[h].double() * (j - i),
    )


def capped_attention(heads: int, n: int, dim: int) -> Workload:
    return _rescored(
        "capped",
        (heads, n, dim),
        lambda: torch.zeros(1),
        lambda score, *_: 30 * tc.tanh(score / 30),
        lambda score, *_: 30 * (score / 30).tanh(),
    )


def biased_attention(heads: int, n: int, dim: int) -> Workload:
    return _rescored(
        "biased",
        (heads, n, dim),
        lambda: torch.from_numpy(np.random.default_rng(0).standard_normal((n, n), np.float32)).bfloat16(),
        lambda score, bias, h, i, j: score + bias[i, j],
        lambda score, bias, *_: score + bias,
    )


def document_attention(heads: int, n: int, dim: int, length: int) -> Workload:
    """The kernel learns the documents from a table, so it computes the scores between them too."""
    return _rescored(
        "document",
        (heads, n, dim),
        lambda: torch.arange(n, dtype=torch.int32) // length,
        lambda score, owners, h, i, j: tc.where(owners[i][:, None] == owners[j][None, :], score, -tc.inf),
        lambda score, owners, h, i, j: score.masked_fill(owners[i] != owners[j], -math.inf),
    )


def exact_attention(heads: int, n: int, dim: int) -> Workload:
    def same(score: Any, *_: Any) -> Any:
        return score

    return _rescored("exact", (heads, n, dim), lambda: torch.zeros(1), same, same, own.exact_attention)


def _rescored(
    name: str,
    sizes: tuple[int, int, int],
    make_table: Callable[[], Tensor],
    ours: Callable[..., Any],
    theirs: Callable[..., Tensor],
    kernel: Any = own.rescored_attention,
) -> Workload:
    """Causal attention. `ours` changes a tile of scores, and `theirs` all of a head's, with the same table."""
    (heads, n, dim), table = sizes, cache(lambda device: make_table().to(device))

    def rescore(score: Tensor, h: int, i: Tensor, j: Tensor) -> Tensor:
        return theirs(score, table(score.device), h, i, j).masked_fill(j > i, -math.inf)

    call = Call(kernel, lambda q, k, v: (q, k, v, table(q.device), ours))
    return _attention(name, call, (heads, heads, n, dim), n * (n + 1) // 2, rescore)


def _hiding(hides: Callable[[Tensor, Tensor], Tensor]) -> Rescore:
    return lambda score, _, i, j: score.masked_fill(hides(i, j), -math.inf)


def _attention(name: str, call: Call, sizes: tuple[int, ...], scores: int, rescore: Rescore) -> Workload:
    """The plain kernel gets as many heads as give it the same count of unmasked scores, rounded down."""
    heads, shared, n, dim = sizes
    plain_heads = heads * scores // (n * (n + 1) // 2)

    def rivals(q: Tensor, *_: Tensor) -> dict[str, Rival]:
        operands = (torch.randn((plain_heads, n, dim), dtype=q.dtype, device=q.device) for _ in range(3))
        return {"plain kernel": Rival(partial(contract.causal_attention, *operands), ceiling=True)}

    def reference(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        positions, group = torch.arange(n, device=q.device), heads // shared
        scored = ((q[h].double() @ k[h // group].double().T * dim**-0.5, h) for h in range(heads))
        return torch.stack(
            [rescore(s, h, positions[:, None], positions).softmax(-1) @ v[h // group].double() for s, h in scored]
        )

    return Workload(
        f"{name}-attention-bf16-{heads}x{n}x{dim}",
        (Operand((heads, n, dim), bf16), *[Operand((shared, n, dim), bf16)] * 2),
        {"kernel": call},
        rivals,
        reference,
        4 * heads * scores * dim,
        "FLOP",
    )
