"""Traces a kernel's Python function into a program."""

import inspect
from collections import OrderedDict
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

import numpy as np

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.errors import Error, KernelError
from tilecast.ir.analysis import loop_names
from tilecast.ir.ops import Block
from tilecast.ir.program import Input, Program, Return, root
from tilecast.ir.prune import prune
from tilecast.ir.values import Facts, Type, Value
from tilecast.language import host
from tilecast.language.arrays import View
from tilecast.language.calls import bind, interpret
from tilecast.language.clamping import needs_wide_indices
from tilecast.language.context import Lessons, Tracing, current
from tilecast.language.loops import names_passed_by
from tilecast.language.operands import position_limit
from tilecast.language.signature import ArrayArgument, Trace
from tilecast.language.source import Definition, Source, definition_of
from tilecast.language.symbols import describe


def trace(
    function: Callable[..., Any],
    arguments: Mapping[str, object],
    *,
    fast_math: bool,
    index: DType,
    cautious: bool = False,
) -> Trace:
    """`arguments` has an entry for each param. The program's indices are wider than `index` if its text needs it.

    A `cautious` trace checks an index at run time where another would guard that the sizes keep it in range.
    """
    if not isinstance(function, FunctionType) or (found := definition_of(function)) is None:
        raise KernelError(
            f"the source of `{getattr(function, '__name__', function)}` cannot be found, or has changed",
            "Define a kernel with `def` in a file or a notebook; register text for `exec` with `linecache`.",
        )
    lessons = Lessons(index, cautious)

    while True:
        with Tracing(lessons) as tracing:
            try:
                traced = _attempt(function, *found, arguments, fast_math)
            except Error as error:
                if tracing.stale:
                    continue
                if (
                    not isinstance(error, KernelError)
                    or tracing.builder.is_exhausted
                    or tracing.rolled <= lessons.unroll
                ):
                    raise
                # A loop's body may need its counter while compiling, as `parts[k]` does.
                lessons.unroll |= tracing.rolled
                continue
        if not tracing.stale:
            return traced


def _attempt(
    function: FunctionType, source: Source, node: Definition, arguments: Mapping[str, object], fast_math: bool
) -> Trace:
    tracing = current()
    tracing.builder.location = source.line(node)
    tracing.dependencies.home(function)
    inputs = _Inputs()
    symbols = inputs.symbols(arguments)
    try:
        # A decorator's wrapper has other params than the signature that it shows.
        given = inspect.BoundArguments(inspect.signature(function), OrderedDict(zip(arguments, symbols)))
        result = interpret(source, node, function, bind(function, function.__name__, given.args, given.kwargs))
        arrays = _returned(result)
    except KernelError as error:
        error.location = error.location or source.line(node.body[-1] if isinstance(node.body, list) else node)
        raise
    tracing.builder.emit(Return(tuple(array.part() for array in arrays)))
    body = Block(tuple(inputs.params), tuple(tracing.builder.scopes[0].ops))
    name = function.__name__.strip("<>")
    loops = tuple(dict.fromkeys([*loop_names(body), *names_passed_by()]))
    program = prune(Program(name, body, tuple(inputs.inputs), tracing.index, fast_math, loops))
    if tracing.index != dtypes.int64 and needs_wide_indices(program.body, tracing.clamped):
        host.widen_indices()
    returns = type(None) if result is None else ArrayArgument if isinstance(result, View) else tuple
    return Trace(program, returns, tracing.dependencies.checker(arguments.values()))


def _returned(result: Any) -> list[View]:
    arrays = [] if result is None else list(result) if isinstance(result, tuple | list) else [result]
    for array in arrays:
        if not isinstance(array, View):
            hint = "Store it in an array from tc.empty, and return that."
            raise KernelError(f"a kernel returns nothing, an array or a tuple of arrays, not {describe(array)}", hint)
        if array.packed:
            raise KernelError("a kernel cannot return a packed view", "Return the array of bytes.")
        if root(array.pointer).type.space == "constant":
            raise KernelError("a kernel cannot return a table from tc.constant", "Copy it to an array from tc.empty.")
    return arrays


class _Inputs:
    """The program's params, and where each comes from."""

    def __init__(self) -> None:
        self.params: list[Value] = []
        self.inputs: list[Input] = []

    def symbols(self, arguments: Mapping[str, object]) -> list[object]:
        symbols: list[object] = []
        for number, (name, argument) in enumerate(arguments.items()):
            if isinstance(argument, ArrayArgument):
                symbols.append(
                    self.array(number, name, argument) if argument.same_as is None else symbols[argument.same_as]
                )
            elif isinstance(argument, int | np.integer) and not isinstance(argument, bool):
                symbols.append(self.scalar(Input("scalar", number), Value(Type(dtypes.int64), name), int(argument)))
            elif isinstance(argument, float | np.floating):
                symbols.append(self.scalar(Input("scalar", number), Value(Type(dtypes.float64), name), float(argument)))
            else:
                symbols.append(argument)
        return symbols

    def param(self, origin: Input, value: Value) -> Value:
        self.params.append(value)
        self.inputs.append(origin)
        return value

    def scalar(self, origin: Input, value: Value, number: float) -> Any:
        self.param(origin, value)
        wide = value if origin.kind == "scalar" else value.cast(dtypes.int64)
        return host.define(wide, number, origin, from_sizes=origin.kind != "scalar")

    def array(self, number: int, name: str, argument: ArrayArgument) -> View:
        index, limit, dtype = Type(current().index), position_limit(), argument.dtype
        pointer = Value(Type(dtype, space="global"), name, Facts(0, 0, dtype.itemsize))
        self.param(Input("pointer", number), pointer)
        sizes = [
            self.scalar(Input("size", number, axis), Value(index, f"{name}_size{axis}", Facts(0, limit)), size)
            for axis, size in enumerate(argument.shape)
        ]
        strides = [
            1
            if stride == 1
            else self.scalar(
                Input("stride", number, k), Value(index, f"{name}_stride{k}", Facts(-limit, limit)), stride
            )
            for k, stride in enumerate(argument.strides)
        ]
        return View(pointer, dtype, tuple(sizes), tuple(strides), name=name)
