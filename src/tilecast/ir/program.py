"""A whole program, and the ops that run on the host.

A program's body is straight-line host code: scalar `Elementwise` ops, `Advance`, the ops here, and one `Grid` for each
grid loop, whose body uses host values freely. Lowering turns each `Grid` into `Launch`es. The host computes integers
without bound and floats in float64, so nothing there wraps.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy.typing as npt

from tilecast.dtypes import DType
from tilecast.ir.ops import Advance, Block, Function, Op
from tilecast.ir.tile import Array
from tilecast.ir.values import Value


@dataclass(frozen=True)
class Input:
    """Where a param of the program comes from: a run-time argument by its number, and an axis of it."""

    kind: Literal["pointer", "size", "stride", "scalar"]
    argument: int
    axis: int = 0


@dataclass(frozen=True, eq=False)
class Program:
    """`loop_names` are the variables of the kernel's loops over tiles, including loops that have been pruned."""

    name: str
    body: Block
    inputs: tuple[Input, ...]
    index: DType
    fast_math: bool = False
    loop_names: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Require(Op):
    """Fails the call unless `condition` holds. The message is text, and values to print within it."""

    condition: Value
    message: tuple[str | Value, ...]

    EFFECT = "writes"


@dataclass(frozen=True, eq=False)
class Guard(Op):
    """The program was traced on the assumption that `condition` holds. Other arguments need another variant."""

    condition: Value

    EFFECT = "writes"


@dataclass(frozen=True, eq=False)
class Allocate(Op):
    """Uninitialised device memory for a row-major array, aligned to at least 16 bytes."""

    result: Value
    shape: tuple[Value, ...]

    EFFECT = "reads"


@dataclass(frozen=True, eq=False)
class Table(Op):
    """A pointer to one-dimensional constant data. It is never an argument of a launch: lowerings copy the op inside."""

    result: Value
    data: npt.NDArray[Any]

    EFFECT = "reads"


@dataclass(frozen=True, eq=False)
class TensorMap(Op):
    """A copy engine's description of `array`, moved in boxes. Axes run innermost first. `swizzle` is in bytes, or 0."""

    result: Value
    array: Array
    box: tuple[int, ...]
    swizzle: int


@dataclass(frozen=True, eq=False)
class Image(Op):
    """A two-dimensional image of `array`, whose last axis runs along the rows. A launch reads it, or else writes it."""

    result: Value
    array: Array
    written: bool


@dataclass(frozen=True, eq=False)
class Launch(Op):
    """Runs `blocks` instances of a lane-level function, whose params are `arguments`.

    On a GPU a block has `threads` threads and `shared_bytes` of shared memory, `residents` blocks should fit on a
    multiprocessor, and blocks come in clusters. On a CPU a block is one task of a worker, and `shared_bytes` is the
    worker's scratch. With `argument_buffer`, the arguments arrive in one struct.
    """

    function: Function
    arguments: tuple[Value, ...]
    blocks: Value
    threads: int = 1
    shared_bytes: int = 0
    cluster: int = 1
    residents: int | None = None
    argument_buffer: bool = False

    EFFECT = "writes"


@dataclass(frozen=True, eq=False)
class Processors(Op):
    """How many multiprocessors the GPU has, or how many workers the CPU."""

    result: Value


@dataclass(frozen=True, eq=False)
class Return(Op):
    arrays: tuple[Array, ...]

    EFFECT = "writes"


def root(pointer: Value) -> Value:
    """The argument, allocation or table that a pointer leads into."""
    while isinstance(pointer.op, Advance):
        pointer = pointer.op.memory
    return pointer


def returned_arrays(program: Program) -> list[Array]:
    return [array for op in program.body.ops if isinstance(op, Return) for array in op.arrays]
