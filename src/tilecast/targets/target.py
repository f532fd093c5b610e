"""What a target can do."""

from dataclasses import dataclass

from tilecast import dtypes
from tilecast.dtypes import DType


def operation_key(name: str, operand: DType, result: DType | None = None) -> str:
    """How `Target.native` names an operation: `exp2_f32`, `atomic_add_f32`, or for a conversion `cast_f32_to_bf16`.

    A renderer spells a native operation as a call of the helper with this name.
    """
    key = f"{name}_{dtypes.SHORT_NAMES[operand]}"
    return key if result is None else f"{key}_to_{dtypes.SHORT_NAMES[result]}"


def operation_keys(names: str, types: str) -> frozenset[str]:
    """The key of each of these operations on each of these types, as in `operation_keys("exp log", "f32 f64")`."""
    return frozenset(f"{name}_{type}" for name in names.split() for type in types.split())


@dataclass(frozen=True)
class Target:
    """`native` lists the operations, beyond those that every renderer spells, that give the promised result."""

    name: str
    language: str
    architecture: str
    native: frozenset[str]


@dataclass(frozen=True)
class Banks:
    """Shared memory's banks of 4 bytes. The lanes whose 16-byte reads are served together are XORs of `wide_reads`."""

    count: int
    wide_reads: tuple[int, ...]

    def together(self, width: int, *, reads: bool) -> tuple[int, ...]:
        """The same for any access of `width` bytes. Writes move 128 bytes at a time, and reads a word a bank."""
        if reads and width == 16:
            return self.wide_reads
        lanes = (4 * self.count if reads else 128) // max(width, 4)
        return tuple(1 << bit for bit in range(lanes.bit_length() - 1))


@dataclass(frozen=True)
class GpuTarget(Target):
    """`shared_bytes` is the most that a block may have, and `registers` what a multiprocessor has.

    `subgroup` threads can exchange registers; it is 1 where the language promises no such thing.
    A target with a count of `bindings` has no pointers and only 32-bit scalars, and binds that many arrays of them.
    One with `buffer_slots` binds that many pointers, and takes any more in an argument buffer.
    `tile_registers` are the most that a thread can spare for the tiles of its products.
    `processors` is the typical count of multiprocessors, which guides default schedules and nothing else.
    `wave_matrices` take their fragments by plain loads. A launch has fewer than `launch_threads` in all.
    `scoped_barriers` can order shared memory alone. A `slow_maximum` of floats takes several instructions.
    With `shared_atomics`, the native atomics work on shared memory too.
    `shared_pool` is the shared memory of all the blocks that run on four SIMDs, where a compiler must be told of it.
    """

    subgroup: int
    max_threads: int
    shared_bytes: int
    registers: int
    processors: int
    matrix_loads: bool = False
    matrix_stores: bool = False
    asynchronous_copies: bool = False
    copy_engine: bool = False
    wave_matrices: bool = False
    scoped_barriers: bool = False
    shared_atomics: bool = False
    slow_maximum: bool = False
    banks: Banks | None = None
    shared_pool: int | None = None
    launch_threads: int | None = None
    bindings: int | None = None
    has_float64: bool = True
    tile_registers: int = 256
    buffer_slots: int | None = None
    images: bool = False
    prefers_images: bool = False

    @property
    def warp(self) -> int:
        """The threads that the hardware likely runs together: the least useful block, and the unit of coalescing."""
        return max(self.subgroup, 32)
