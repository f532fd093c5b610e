"""Each workload: its operands, our kernels, the rivals, and a float64 reference. GEMM sizes are M x N x K."""

import math
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import tilecast as tc
from benchmarks import kernels as own
from benchmarks.kernels import contract
from benchmarks.model import Call, Operand, Rival, Run, Workload
from tilecast import dtypes, kernels
from tilecast.dtypes import DType

Against = Literal["copy", "PyTorch"]


def _name(kind: str, dtype: DType, *sizes: int) -> str:
    return f"{kind}-{dtypes.SHORT_NAMES[dtype]}-{'x'.join(map(str, sizes))}"


def gemm(dtype: DType, m: int, n: int, k: int) -> Workload:
    is_fp8 = dtype in dtypes.FLOAT8

    def rivals(a: Tensor, b: Tensor, c: Tensor) -> dict[str, Rival]:
        if is_fp8:
            one = torch.ones((), device=a.device)
            run = partial(torch._scaled_mm, a, b, scale_a=one, scale_b=one, out_dtype=c.dtype, out=c)
            return {"cuBLASLt": Rival(run)}
        if a.is_cuda:
            return {"cuBLAS": Rival(partial(torch.mm, a, b, out=c))}
        left, right, product = (x.float().numpy() for x in (a, b, c))
        found = {"NumPy f32": Rival(partial(np.matmul, left, right, out=product))}
        # Without these instructions PyTorch takes many seconds for one bfloat16 product.
        if dtype == tc.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported():
            found["PyTorch"] = Rival(partial(torch.mm, a, b, out=c))
        return found

    # cuBLASLt takes fp8 only with K innermost in both operands.
    operands = Operand((m, k), dtype), Operand((k, n), dtype, is_fp8), Operand((m, n), tc.bfloat16 if is_fp8 else dtype)
    calls = {"library": Call(kernels.matmul)}
    if dtype != tc.float64:  # the contract's sums are float32
        calls["contract"] = Call(contract.matmul)
    return Workload(
        _name("gemm", dtype, m, n, k),
        operands,
        calls,
        rivals,
        lambda a, b, _: _wide(a) @ _wide(b),
        2 * m * n * k,
        "FLOP",
    )


def linear(dtype: DType, m: int, n: int, k: int) -> Workload:
    def with_silu(*operands: Tensor) -> tuple[object, ...]:
        return *operands, contract.silu

    def compute(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.silu(functional.linear(x, weight, bias))

    return Workload(
        _name("linear-silu", dtype, m, n, k),
        (Operand((m, k), dtype), Operand((n, k), dtype, scale=k**-0.5), Operand((n,), dtype)),
        {"library": Call(kernels.linear, with_silu), "contract": Call(contract.linear, with_silu)},
        lambda *operands: {"PyTorch": Rival(partial(compute, *operands))},
        lambda *operands: compute(*map(_wide, operands)),
        2 * m * n * k,
        "FLOP",
    )


def matrix_vector(dtype: DType, n: int, k: int) -> Workload:
    def rivals(x: Tensor, weight: Tensor) -> dict[str, Rival]:
        # As many bytes as the weights, read by whichever library reads fastest.
        words = torch.randn(n, k * dtype.itemsize // 4)
        return {
            "read (PyTorch sum)": Rival(words.sum, ceiling=True),
            "read (NumPy gemv)": Rival(partial(words.numpy().dot, words[0].numpy()), ceiling=True),
        }

    return Workload(
        _name("matvec", dtype, n, k),
        (Operand((1, k), dtype), Operand((n, k), dtype)),
        {"linear": Call(kernels.linear), "matmul": Call(kernels.matmul, lambda x, weight: (weight, x[0]))},
        rivals,
        lambda x, weight: torch.cat([_wide(x) @ _wide(rows).T for rows in weight.split(1024)], dim=1),
        n * k * dtype.itemsize,
        "B",
    )


def int4_linear(m: int, n: int, k: int, group: int) -> Workload:
    def weights(codes: Tensor, scales: Tensor) -> Tensor:
        nibbles = torch.stack([codes & 15, codes >> 4], dim=-1).reshape(n, k)
        return (_wide(nibbles) - 8) * _wide(scales).repeat_interleave(group, dim=1)

    def with_group(*operands: Tensor) -> tuple[object, ...]:
        return *operands, group

    half = tc.float16
    return Workload(
        _name("int4-linear", half, m, n, k),
        (Operand((m, k), half), Operand((n, k // 2), tc.uint8), Operand((n, k // group), half, scale=0.1)),
        {"library": Call(kernels.int4_linear, with_group), "contract": Call(contract.int4_linear, with_group)},
        lambda x, codes, scales: {"cuBLAS f16": Rival(partial(functional.linear, x, weights(codes, scales).half()))},
        lambda x, codes, scales: _wide(x) @ weights(codes, scales).T,
        *((n * k // 2 + 2 * n * k // group, "B") if m <= 64 else (2 * m * n * k, "FLOP")),
    )


def attention(dtype: DType, batch: int, heads: int, n: int, dim: int, *, causal: bool) -> Workload:
    def rivals(q: Tensor, k: Tensor, v: Tensor) -> dict[str, Rival]:
        attend = partial(functional.scaled_dot_product_attention, q, k, v, is_causal=causal)

        def with_cudnn() -> Tensor:
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
                return attend()

        return {"cuDNN": Rival(with_cudnn)} if q.is_cuda else {"PyTorch": Rival(attend)}

    def reference(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        future = torch.ones(n, n, dtype=torch.bool, device=q.device).triu(1) & causal
        return torch.stack(
            [
                (query @ key.T * dim**-0.5).masked_fill_(future, -math.inf).softmax(-1) @ value
                for query, key, value in zip(*(_wide(x).flatten(0, 1) for x in (q, k, v)))
            ]
        )

    calls = {"library": Call(kernels.attention, lambda q, k, v: (q, k, v, causal))}
    if causal:
        calls["contract"] = Call(contract.causal_attention, lambda *operands: tuple(x.flatten(0, 1) for x in operands))
    return Workload(
        _name("attention-causal" if causal else "attention", dtype, batch, heads, n, dim),
        (Operand((batch, heads, n, dim), dtype),) * 3,
        calls,
        rivals,
        reference,
        4 * batch * heads * n * n * dim / (1 + causal),
        "FLOP",
    )


def softmax(dtype: DType, rows: int, n: int, *, against: Against) -> Workload:
    return Workload(
        _name("softmax", dtype, rows, n),
        (Operand((rows, n), dtype),) * 2,
        {"library": Call(kernels.softmax)},
        lambda x, out: _row_rivals(x, out, partial(torch.softmax, x, -1, out=out), against),
        lambda x, _: _wide(x).softmax(-1),
        2 * rows * n * dtype.itemsize,
        "B",
    )


def layer_norm(dtype: DType, rows: int, n: int, *, against: Against) -> Workload:
    """PyTorch's layer norm cannot write into a given array, so its time includes an allocation."""
    return Workload(
        _name("layer-norm", dtype, rows, n),
        (Operand((rows, n), dtype), Operand((n,), dtype), Operand((n,), dtype), Operand((rows, n), dtype)),
        {"library": Call(kernels.layer_norm, lambda x, weight, bias, out: (x, weight, bias, 1e-5, out))},
        lambda x, weight, bias, out: _row_rivals(
            x, out, partial(functional.layer_norm, x, (n,), weight, bias), against
        ),
        lambda x, weight, bias, _: functional.layer_norm(_wide(x), (n,), _wide(weight), _wide(bias)),
        2 * rows * n * dtype.itemsize,
        "B",
    )


def rms_norm(dtype: DType, rows: int, n: int) -> Workload:
    return Workload(
        _name("rms-norm", dtype, rows, n),
        (Operand((rows, n), dtype), Operand((n,), dtype), Operand((rows, n), dtype)),
        {"library": Call(kernels.rms_norm, lambda x, weight, out: (x, weight, 1e-6, out))},
        lambda x, weight, out: _row_rivals(x, out, partial(functional.rms_norm, x, (n,), weight, 1e-6), "copy"),
        lambda x, weight, _: _wide(x) * (_wide(x).square().mean(-1, keepdim=True) + 1e-6).rsqrt() * _wide(weight),
        2 * rows * n * dtype.itemsize,
        "B",
    )


def gelu(dtype: DType, rows: int, n: int, *, fast_math: bool = False) -> Workload:
    def compute(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.gelu(torch.addcmul(bias, x, weight), approximate="tanh")

    return Workload(
        _name("gelu-fast" if fast_math else "gelu", dtype, rows, n),
        (Operand((rows, n), dtype), Operand((n,), dtype), Operand((n,), dtype), Operand((rows, n), dtype)),
        {"kernel": Call(own.fast_gelu if fast_math else own.gelu)},
        lambda x, weight, bias, out: _row_rivals(x, out, partial(compute, x, weight, bias), "copy"),
        lambda x, weight, bias, _: compute(*map(_wide, (x, weight, bias))),
        2 * rows * n * dtype.itemsize,
        "B",
    )


def _row_rivals(x: Tensor, out: Tensor, pytorch: Run, against: Against) -> dict[str, Rival]:
    return {
        "copy": Rival(partial(out.copy_, x), ceiling=True, counts=against == "copy"),
        "PyTorch": Rival(pytorch, counts=against == "PyTorch"),
    }


def launch(*, preallocated: bool) -> Workload:
    def rivals(x: Tensor, y: Tensor, out: Tensor | None = None) -> dict[str, Rival]:
        return {"torch.add": Rival(partial(torch.add, x, y) if out is None else partial(torch.add, x, y, out=out))}

    return Workload(
        "launch-out" if preallocated else "launch-allocating",
        (Operand((16,), tc.float32),) * (3 if preallocated else 2),
        {"kernel": Call(own.add)},
        rivals,
        lambda x, y, *_: _wide(x) + _wide(y),
        timing="host",
    )


def cold_compile(dtype: DType) -> Workload:
    """The first call of a GEMM, with an empty cache."""
    product = gemm(dtype, 4096, 4096, 4096) if dtype == tc.bfloat16 else gemm(dtype, 512, 512, 512)
    calls = {"library": product.calls["library"]}
    return replace(product, name="cold-compile", calls=calls, rivals=lambda *_: {}, work=1, unit="", timing="compile")


def _wide(x: Tensor) -> Tensor:
    return x.float().double() if x.element_size() == 1 else x.double()
