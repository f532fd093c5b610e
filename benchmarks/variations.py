"""Kernels that the compiler was not tuned on, each against the plain kernel that it varies, at equal work."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import tilecast as tc
from benchmarks import kernels as own
from benchmarks.kernels import contract
from benchmarks.model import Call, Operand, Rival, Workload

bf16 = tc.bfloat16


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


def scaled_residual(m: int, n: int, k: int) -> Workload:
    return Workload(
        f"scaled-residual-bf16-{m}x{n}x{k}",
        (Operand((m, k), bf16), Operand((k,), bf16), Operand((k, n), bf16, scale=k**-0.5), Operand((m, n), bf16)),
        {"kernel": Call(own.scaled_residual)},
        lambda x, _, weight, __: {"plain kernel": Rival(partial(contract.matmul, x, weight), ceiling=True)},
        lambda x, scale, weight, residual: (x * scale).double() @ weight.double() + residual,
        2 * m * n * k,
        "FLOP",
    )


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
    return _attention("windowed", call, (heads, shared, n, dim), scores, lambda i, j: (j > i) | (i - j >= window))


def prefix_attention(heads: int, shared: int, n: int, dim: int, prefix: int) -> Workload:
    def arguments(q: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        return q, *others, torch.full((heads,), prefix, dtype=torch.int32, device=q.device)

    call, scores = Call(own.prefix_attention, arguments), n * (n + 1) // 2 + prefix * (prefix - 1) // 2
    return _attention("prefix", call, (heads, shared, n, dim), scores, lambda i, j: (j > i) & (j >= prefix))


def _attention(
    name: str, call: Call, sizes: tuple[int, ...], scores: int, hides: Callable[[Tensor, Tensor], Tensor]
) -> Workload:
    """The plain kernel gets as many heads as give it the same count of unmasked scores, rounded down."""
    heads, shared, n, dim = sizes
    plain_heads = heads * scores // (n * (n + 1) // 2)

    def rivals(q: Tensor, *_: Tensor) -> dict[str, Rival]:
        operands = (torch.randn((plain_heads, n, dim), dtype=q.dtype, device=q.device) for _ in range(3))
        return {"plain kernel": Rival(partial(contract.causal_attention, *operands), ceiling=True)}

    def reference(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        positions, group = torch.arange(n, device=q.device), heads // shared
        hidden = hides(positions[:, None], positions)
        scored = ((q[h].double() @ k[h // group].double().T * dim**-0.5, h) for h in range(heads))
        return torch.stack([s.masked_fill_(hidden, -math.inf).softmax(-1) @ v[h // group].double() for s, h in scored])

    return Workload(
        f"{name}-attention-bf16-{heads}x{n}x{dim}",
        (Operand((heads, n, dim), bf16), *[Operand((shared, n, dim), bf16)] * 2),
        {"kernel": call},
        rivals,
        reference,
        4 * heads * scores * dim,
        "FLOP",
    )
