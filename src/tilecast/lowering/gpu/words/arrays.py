"""Decides which arrays a kernel has, and the type of each one's elements, from how it uses its memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tilecast import dtypes
from tilecast.ir.lane import AtomicUpdate, Declare, Intrinsic, Read, Write
from tilecast.ir.ops import Block, walk
from tilecast.ir.program import Table, root
from tilecast.ir.values import Space, Type, Value
from tilecast.lowering.gpu.words.addresses import origin_of
from tilecast.lowering.gpu.words.ops import WORD, Bind
from tilecast.targets.target import GpuTarget

Access = Read | Write | AtomicUpdate
ALIGNMENT = 16
"""Each variable in shared memory counts against the limit as a multiple of this."""

LARGEST_EMBEDDED = 64
"""Drivers give each thread its own copy of a table in the text, so one of more bytes than this is bound instead.

Mesa's CPU driver takes 3 s to compile a lookup in 256 bytes, and minutes for 1 KiB.
"""


@dataclass(frozen=True)
class Planned:
    """An array, and the byte in it at which each of its origins starts. A pointer param says that by itself."""

    op: Bind
    starts: dict[Value, int]


def moved_type(op: Access) -> Type:
    return op.value.type if isinstance(op, Write) else op.result.type


def _bytes(op: Access) -> int:
    type = moved_type(op)
    return type.dtype.itemsize * (int(type.shape[0]) if type.shape and isinstance(type.shape[0], int) else 1)


def _array_for(accesses: Sequence[Access], space: Space = "global", name: str | None = None) -> Bind:
    """Writing part of a vector races with whoever writes the rest, so no element is wider than the narrowest write."""
    writes = [op for op in accesses if not isinstance(op, Read)]
    atomic = any(isinstance(op, AtomicUpdate) or _bytes(op) < WORD for op in writes) or (
        bool(writes) and any(getattr(op, "hint", None) == "volatile" for op in accesses)
    )
    widest = min([max(map(_bytes, accesses), default=WORD), *map(_bytes, writes)])
    found = {moved_type(op).dtype for op in accesses}
    own = found == {dtypes.int32} or (found == {dtypes.float32} and not atomic)
    result = Value(Type(found.pop() if own else dtypes.uint32, space=space), name)
    return Bind(result, 1 if atomic else max(widest // WORD, 1), atomic, bool(writes))


def plan_arrays(body: Block, arguments: Sequence[Value], target: GpuTarget) -> list[Planned]:
    accesses: defaultdict[Value, list[Access]] = defaultdict(list)
    for op in walk(body):
        if isinstance(op, Access):
            accesses[origin_of(op.memory)].append(op)
    assert target.bindings is not None
    tables = list(_bound_tables(body, accesses))
    buffers = _bindings(body.params, arguments, accesses, target.bindings - len(tables))
    return [*buffers, *tables, *_shared_arrays(body, accesses, target)]


def _bound_tables(body: Block, accesses: dict[Value, list[Access]]) -> Iterator[Planned]:
    data, starts = b"", {}
    for op in walk(body):
        if isinstance(op, Table) and op.data.nbytes > LARGEST_EMBEDDED and op.result in accesses:
            starts[op.result] = len(data)
            data += op.data.tobytes() + bytes(-op.data.nbytes % ALIGNMENT)
    if starts:
        yield Planned(Bind(Value(Type(dtypes.uint32, space="global"), "tables"), 1, False, False, data=data), starts)


def _bindings(
    params: Sequence[Value], arguments: Sequence[Value], accesses: dict[Value, list[Access]], most: int
) -> Iterator[Planned]:
    """Views of one buffer share a binding. Buffers past the limit share one to read from, and one to write to."""
    by_buffer: defaultdict[Value, list[int]] = defaultdict(list)
    for number, (param, argument) in enumerate(zip(params, arguments)):
        if param in accesses:
            by_buffer[root(argument)].append(number)

    def array_for(numbers: Iterable[int], name: str | None = None) -> Bind:
        return _array_for([op for number in numbers for op in accesses[params[number]]], "global", name)

    named = [(buffer.name or "data", numbers) for buffer, numbers in by_buffer.items()]
    if len(named) > most:
        named, others = named[: most - 2], [numbers for _, numbers in named[most - 2 :]]
        for name, written in (("other_inputs", False), ("other_outputs", True)):
            pooled = [number for numbers in others if array_for(numbers).written == written for number in numbers]
            named += [(name, pooled)] * bool(pooled)
    for name, numbers in named:
        bind = replace(array_for(numbers, name), arguments=tuple(numbers))
        yield Planned(bind, {params[number]: 0 for number in numbers})


def _stop(op: Declare) -> int:
    return op.offset + -(-(op.count or 1) * op.result.dtype.itemsize // ALIGNMENT) * ALIGNMENT


def _overlapping(buffers: Iterable[Declare]) -> list[list[Declare]]:
    groups: list[list[Declare]] = []
    for op in sorted(buffers, key=lambda each: each.offset):
        if groups and op.offset < max(map(_stop, groups[-1])):
            groups[-1].append(op)
        else:
            groups.append([op])
    return groups


def _span(group: Sequence[Declare]) -> int:
    return max(map(_stop, group)) - group[0].offset


def _shared_arrays(body: Block, accesses: dict[Value, list[Access]], target: GpuTarget) -> Iterator[Planned]:
    """Buffers that take turns at the same bytes are one array. If there is room, only those with like elements are."""
    buffers = [op for op in walk(body) if isinstance(op, Declare) and op.result.type.space == "shared"]
    alike: defaultdict[object, list[Declare]] = defaultdict(list)
    for op in buffers:
        alone = _array_for(accesses[op.result])
        alike[alone.width, alone.atomic].append(op)
    groups = [group for each in alike.values() for group in _overlapping(each)]
    if sum(map(_span, groups)) >= target.shared_bytes and len(alike) > 1:
        groups = _overlapping(buffers)
    for group in groups:
        names = {op.result.name for op in group}
        used = [access for op in group for access in accesses[op.result]]
        bind = _array_for(used, "shared", names.pop() if len(names) == 1 else "tiles")
        bind = replace(bind, written=True, count=_span(group) // (bind.width * WORD))
        yield Planned(bind, {op.result: op.offset - group[0].offset for op in group})


def workgroup_bytes(body: Block) -> int:
    ops = list(walk(body))
    broadcasts = any(isinstance(op, Intrinsic) and op.name == "broadcast" for op in ops)
    return sum((op.count or 0) * op.width * WORD for op in ops if isinstance(op, Bind)) + ALIGNMENT * broadcasts
