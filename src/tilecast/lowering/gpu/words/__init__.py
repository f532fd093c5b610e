"""Lane-level passes for targets that have only 32-bit scalars, and bound arrays in place of pointers."""

from dataclasses import replace

from tilecast import dtypes
from tilecast.errors import UnsupportedError
from tilecast.ir.analysis import used_by
from tilecast.ir.ops import Block, Call, Extern, Print, results_of, walk
from tilecast.ir.program import Launch
from tilecast.lowering.gpu.choices import TooLarge
from tilecast.lowering.gpu.words.arrays import workgroup_bytes
from tilecast.lowering.gpu.words.barriers import load_after_barriers, make_barriers_uniform, order_storage
from tilecast.lowering.gpu.words.floats import protect_floats
from tilecast.lowering.gpu.words.memory import bind_memory
from tilecast.lowering.gpu.words.registers import forward_registers, indexed_bytes
from tilecast.lowering.gpu.words.scalars import widen_scalars
from tilecast.lowering.gpu.words.unroll import unroll_loops
from tilecast.targets.target import GpuTarget

MOST_PRIVATE = 24 << 10
"""WGSL promises 8 KiB and drivers take more, but NVIDIA's dropped its device over a kernel with 32."""


def lower_to_words(launch: Launch, target: GpuTarget, *, fast_math: bool) -> Launch:
    """The launch keeps its arguments. For each pointer, its function takes the byte at which that starts."""
    _refuse_what_has_no_form(launch.function.body, target)
    body = unroll_loops(launch.function.body)
    body = bind_memory(body, launch.arguments, target)
    body = forward_registers(body)
    if (size := indexed_bytes(body)) > MOST_PRIVATE:
        raise TooLarge(f"{size:,} bytes of variables a thread, and {target.name} allows {MOST_PRIVATE:,}")
    body = protect_floats(body, fast_math=fast_math)
    body = load_after_barriers(body)
    body = order_storage(body)
    body = make_barriers_uniform(body, launch.threads)
    body = widen_scalars(body)
    if (size := workgroup_bytes(body)) > target.shared_bytes:
        raise TooLarge(f"{size:,} bytes of shared memory, and {target.name} has {target.shared_bytes:,}")
    return replace(launch, function=replace(launch.function, body=body), shared_bytes=size)


def _refuse_what_has_no_form(body: Block, target: GpuTarget) -> None:
    for op in walk(body):
        if isinstance(op, Print):
            raise UnsupportedError(f"{target.name} cannot print", "Store the values in an array instead.", op.location)
        if isinstance(op, Extern):
            hint = f'Use tc.inline with a "{target.language}" expression.'
            raise UnsupportedError(f"{target.name} cannot call the outside function {op.symbol}", hint, op.location)
        if any(each.dtype == dtypes.float64 for each in (*used_by(op), *results_of(op))):
            raise UnsupportedError(f"{target.name} has no float64", "Use float32, or complex64.", op.location)
        if isinstance(op, Call):
            _refuse_what_has_no_form(op.function.body, target)
