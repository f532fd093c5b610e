"""The fast path, for a call like an earlier one on arrays that the device uses where they lie.

A loop over the arguments would cost more than the launch, so the code that reads them is generated, once for each
combination of argument types.
"""

import inspect
import itertools
import struct
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from tilecast.devices.addresses import address_of
from tilecast.devices.device import Runner
from tilecast.devices.plan import ALIGNMENT
from tilecast.devices.shortcuts import MOST_TENSORS, shortcut, tensor_viewer
from tilecast.language.signature import ArrayArgument
from tilecast.runtime.arguments import plain, static_key
from tilecast.runtime.call import Call
from tilecast.runtime.libraries import Torch, library_of
from tilecast.runtime.placement import is_staged
from tilecast.runtime.prepared import Prepared

MISS = object()
"""What a `Repeater` gives, having done nothing, when the call needs the general path after all."""

Values = tuple[Any, ...]
Binder = Callable[..., tuple[Values, tuple[type, ...]]]
Reader = Callable[[Values], tuple[Hashable, Hashable, list[int]]]
Picker = Callable[[Sequence[Any]], Any]
Hazard = tuple[int, int, int, int, int]

_SERIALS = itertools.count()


class Repeat(NamedTuple):
    """What makes a call again with other addresses, floats and counters. shortcuts.c reads it by position."""

    is_current: Callable[[], bool]
    allocators: tuple[Callable[[], Any], ...]
    late_bits: dict[Hashable, tuple[int, ...]]
    bits_for: Callable[[Hashable, Values], tuple[int, ...] | None]
    stream: Callable[[], int]
    run: Runner
    results: Picker
    address: Callable[[Any], int]
    hazards: Sequence[Hazard]


class Repeater(NamedTuple):
    """For arguments of certain types: `call` performs the `Repeat` that is kept under their `key`, if there is one.

    A key leaves out the integers numbered in `counters`, and None is never kept. Native keys tell how arrays overlap.
    """

    call: Callable[[Values], Any]
    key: Callable[[Values], Hashable]
    counters: frozenset[int]
    is_native: bool


def make_binder(name: str, signature: inspect.Signature) -> Binder:
    """A function with this signature that gives its arguments in order, and their types."""
    parameters = signature.parameters.values()
    bare = inspect.Signature([inspect.Parameter(each.name, each.kind) for each in parameters])
    values = "".join(f"{each.name}, " for each in parameters)
    types = "".join(f"{each.name}.__class__, " for each in parameters)
    binder = _define(f"def generated{bare}:\n    return ({values}), ({types})", {})
    optional = [each for each in parameters if each.default is not each.empty]
    binder.__defaults__ = tuple(each.default for each in optional if each.kind != each.KEYWORD_ONLY)
    binder.__kwdefaults__ = {each.name: each.default for each in optional if each.kind == each.KEYWORD_ONLY}
    binder.__qualname__ = name
    result: Binder = binder
    return result


def make_repeater(values: Values, counters: frozenset[int], repeats: dict[Hashable, Repeat]) -> Repeater | None:
    """None if some array's library has no fast path."""
    libraries = {number: library for number, value in enumerate(values) if (library := library_of(value))}
    if not all(library.ADDRESS and library.IDENTITY for library in libraries.values()):
        return None
    tensors = 0 < len(libraries) <= MOST_TENSORS and all(isinstance(each, Torch) for each in libraries.values())
    if tensors and (native := _native_repeater(values, list(libraries), counters, repeats)):
        return native
    identify = _reader(values, counters, arrays=True)
    return Repeater(_repeater(identify, repeats), lambda values: identify(values)[0], counters, is_native=False)


def _native_repeater(
    values: Values, positions: Sequence[int], counters: frozenset[int], repeats: dict[Hashable, Repeat]
) -> Repeater | None:
    """Reading a tensor's attributes from Python takes as long as a launch."""
    if not (view := tensor_viewer(sys.modules["torch"].Tensor)):
        return None
    signature = struct.pack(f"{3 + len(positions)}Q", view, next(_SERIALS), len(positions), *positions)
    has_scalars = sum(value is not None for value in values) > len(positions)
    bound = bytearray(signature), _reader(values, counters, arrays=False) if has_scalars else None, repeats, MISS
    call, key = shortcut("repeat", bound), shortcut("identify", bound)
    return Repeater(call, key, counters, is_native=True) if call and key else None


def _reader(values: Values, counters: frozenset[int], *, arrays: bool) -> Reader:
    """For arguments of these types, a function that gives a call's key, its floats and counters, and its addresses.

    For `(x: ndarray, eps: float, n: int)`:

        def generated(values):
            [a0, a1, a2] = values
            p0 = address_of(a0)
            return (7, a0.dtype, a0.shape, a0.strides, a0.flags.num, p0 & 15, a2), pack(a1), [p0]
    """
    lines = ["def generated(values):", f"[{', '.join(f'a{number}' for number in range(len(values)))}] = values"]
    key, pointers, floats = [str(next(_SERIALS))], [], []
    for number, value in enumerate(values):
        name = f"a{number}"
        if library := library_of(value):
            if arrays and library.ADDRESS and library.IDENTITY:
                pointers.append(f"p{number}")
                lines.append(f"p{number} = {library.ADDRESS.format(name)}")
                key += [library.IDENTITY.format(name), f"p{number} & {ALIGNMENT - 1}"]
        elif type(plain(value)) is float:
            floats.append(name)
        elif value is not None and number not in counters:
            key.append(name if type(plain(value)) in (int, bool, str) else f"static_key({name})")
    addresses, packed = ", ".join(pointers), f"pack({', '.join(floats)})" if floats else "b''"
    if counters:
        packed = f"({key[0]}, {packed}, {', '.join(f'a{number}' for number in counters)})"
    if len(pointers) > 1:
        key.append(f"len({{{addresses}}}) == {len(pointers)} or twins({addresses})")
    lines.append(f"return ({', '.join(key)},), {packed}, [{addresses}]")
    pack = struct.Struct(f"{len(floats)}d").pack
    scope = {"address_of": address_of, "static_key": static_key, "twins": _twins, "pack": pack}
    reader: Reader = _define("\n    ".join(lines), scope)
    return reader


def _define(text: str, scope: dict[str, Any]) -> Any:
    exec(compile(text, "<tilecast call>", "exec"), scope)
    return scope["generated"]


def _twins(*addresses: int) -> tuple[int, ...]:
    return tuple(map(addresses.index, addresses))


def _repeater(identify: Reader, repeats: Mapping[Hashable, Repeat]) -> Callable[[Values], Any]:
    def repeat(values: Values) -> Any:
        try:
            key, floats, slots = identify(values)
            is_current, allocators, late_bits, bits_for, stream, run, results, address, hazards = repeats[key]
        except Exception:  # a new call or a faulty one: the general path tells which
            return MISS
        for a, b, low, high, checked in hazards:
            if low < slots[a] - slots[b] < high and slots[a] - slots[b] != checked:
                return MISS
        if not is_current():
            return MISS
        made = []
        for allocate in allocators:
            try:
                made.append(allocate())
            except MemoryError:
                return MISS
            slots.append(address(made[-1]))
        bits = late_bits.get(floats)
        if bits is None and (bits := bits_for(floats, values)) is None:
            return MISS
        slots += bits
        run(slots, stream())
        made += values
        return results(made)

    return repeat


def make_repeat(call: Call, prepared: Prepared, repeater: Repeater) -> Repeat | None:
    """None if the call takes copies, views or two streams."""
    library, gpu = call.home
    for number, operand in call.operands.items():
        if operand.owner is not call.values[number] or call.images[number].address != operand.address:
            return None
        if is_staged(operand, call.device) or (gpu is not None and call.libraries[number] is not library):
            return None
    if not all(prepared.whole_results) or call.is_remote:
        return None
    return Repeat(
        prepared.specialized.variant.trace.is_current,
        tuple(library.allocator(each.shape, each.dtype, gpu) for each in prepared.allocations),
        prepared.late_bits,
        prepared.bits_for,
        int if gpu is None else library.streamer(gpu),
        prepared.run,
        _noting_writes(_result_picker(call, prepared), call, prepared),
        library.addresser(gpu),
        () if repeater.is_native else _hazards(call, prepared),
    )


def _hazards(call: Call, prepared: Prepared) -> list[Hazard]:
    """Two slots of which one is written, the distances at which their bytes meet, and one distance that is sound."""
    written = prepared.specialized.written
    return [
        (a, b, y.extent[0] - x.extent[1], y.extent[1] - x.extent[0], x.address - y.address)
        for (a, (first, x)), (b, (second, y)) in itertools.combinations(enumerate(call.operands.items()), 2)
        if first in written or second in written
    ]


def _noting_writes(pick: Picker, call: Call, prepared: Prepared) -> Picker:
    """`pick`, which also tells the libraries that ask of each written argument. Other calls pay nothing."""

    def noting(pick: Picker, note: Callable[[Sequence[Any]], None], position: int) -> Picker:
        def results(values: Sequence[Any]) -> Any:
            note((values[position],))
            return pick(values)

        return results

    for number in prepared.specialized.written:
        if note := call.libraries[number].note_writes:
            pick = noting(pick, note, len(prepared.allocations) + number)
    return pick


def _result_picker(call: Call, prepared: Prepared) -> Picker:
    """Picks the results out of the allocations followed by the arguments."""
    made = len(prepared.allocations)
    positions = [*(made + prepared.specialized.returned.get(number, number) for number in call.operands), *range(made)]
    chosen = [positions[view.pointer.slot] for view in prepared.plan.results]
    returns = prepared.specialized.variant.trace.returns
    if returns is ArrayArgument or len(chosen) > 1:
        return itemgetter(*chosen)
    return (lambda values: tuple(values[each] for each in chosen)) if returns is tuple else lambda _: None
