"""Kernels as PyTorch operators, which `torch.compile` can trace through and autograd can differentiate."""

import inspect
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tilecast import dtypes
from tilecast.errors import ArgumentError, UnsupportedError
from tilecast.ir.exact import ANY_NUMBER
from tilecast.ir.ops import Elementwise
from tilecast.ir.program import Allocate, Guard, Program, returned_arrays, root
from tilecast.ir.tile import Array
from tilecast.ir.values import Value
from tilecast.runtime.arguments import convert
from tilecast.runtime.host import Placed, apply
from tilecast.runtime.kernel import Kernel
from tilecast.runtime.operand import Operand, Spec
from tilecast.runtime.options import refuse_clashes
from tilecast.runtime.variants import Specialized

__all__ = ["custom_op"]

_SCHEMA_TYPES = {bool: "bool", int: "SymInt", float: "float", str: "str", torch.dtype: "ScalarType"}
_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_SYMBOLIC: dict[str, Callable[..., Any]] = {
    **ANY_NUMBER,
    "minimum": torch.sym_min,
    "maximum": torch.sym_max,
    "floor_divide": lambda a, b: a // b if b != 0 else 0,
    "remainder": lambda a, b: a % b if b != 0 else 0,
    "quotient": lambda a, b: a // b if a >= 0 and b > 0 else NotImplemented,
    "modulo": lambda a, b: a % b if a >= 0 and b > 0 else NotImplemented,
    "shift_left": lambda a, b: a * (1 << int(b)) if 0 <= b < 64 else NotImplemented,
    "shift_right": lambda a, b: a // (1 << int(b)) if 0 <= b < 64 else NotImplemented,
    "to_index": lambda a: a,
}


def custom_op(name: str, kernel: Kernel, /, *args: Any, backward: Kernel | None = None, **kwargs: Any) -> Any:
    """Registers a kernel as the operator `name`, such as "mylib::scale", and gives that operator.

    The arguments are an example, from which the operator's schema follows. It takes the tensors, numbers, bools,
    strings and dtypes among them, and keeps any other at the example's value. It returns the kernel's new arrays.

    `backward` takes what it needs by name: the kernel's parameters, its `result` and that result's gradient `grad`
    (or `result0`, `grad0` and so on). It returns a gradient for each tensor of floats, in their order.
    """
    if isinstance(kernel, Kernel) and backward is not None:
        refuse_clashes(kernel._definition, "custom_op", ["backward"], len(args))
    for each in (kernel, kernel if backward is None else backward):
        if not isinstance(each, Kernel):
            raise ArgumentError(f"{each!r} is not a kernel", "Put @tc.kernel above the function.")
    if len(parts := str(name).split("::")) != 2 or not all(part.isidentifier() and part.isascii() for part in parts):
        raise ArgumentError(f"{name!r} cannot name an operator", 'Write it as "library::name".')
    example = map(_as_tensor, kernel._bind_loosely(args, kwargs))
    forward = _Operator(kernel, dict(zip(kernel._definition.names, example)))
    gradient = backward and _Gradient(forward, backward)
    registered = forward.register(name)
    if gradient:
        gradient.register(registered, f"{name}_backward")
    return registered


def _as_tensor(argument: Any) -> Any:
    """Only an example's dtype and geometry are kept."""
    if isinstance(argument, Spec):
        return torch.empty(argument.shape, dtype=_torch_dtype(argument.dtype), device="meta")
    if isinstance(argument, torch.Tensor):
        return torch.empty_strided(argument.shape, argument.stride(), dtype=argument.dtype, device="meta")
    if isinstance(convert("example", argument), Operand):
        raise ArgumentError(f"an operator cannot take a {type(argument).__name__}", "Give a tensor, or a tc.spec.")
    return _torch_dtype(argument) if isinstance(argument, np.dtype) else argument


def _torch_dtype(dtype: dtypes.DType) -> Any:
    if dtype in dtypes.FOUR_BIT or not hasattr(torch, dtype.name):
        raise UnsupportedError(f"PyTorch has no tensors of {dtype.name}", "Pass their bits, as uint8.")
    return getattr(torch, dtype.name)


class _Operator:
    def __init__(self, kernel: Kernel, example: Mapping[str, Any]) -> None:
        self.kernel, self.example = kernel, example
        types = {name: "Tensor" if torch.is_tensor(x) else _SCHEMA_TYPES.get(type(x)) for name, x in example.items()}
        self.types = {name: type for name, type in types.items() if type}
        if "Tensor" not in self.types.values():
            raise ArgumentError(f"`{kernel.__name__}` takes no tensor, so PyTorch could not tell where to run it")
        specialized = self.specialize(list(example.values()))
        self.written = [kernel._definition.names[number] for number in sorted(specialized.written)]
        self.returned = returned_arrays(specialized.variant.trace.program)
        self.count = sum(map(_is_new, self.returned))
        self.defaults: dict[str, Any] = {}
        for name in reversed(self.types):
            default = kernel._definition.signature.parameters[name].default
            if _SCHEMA_TYPES.get(type(default)) != self.types[name] or not _is_spellable(default):
                break
            self.defaults[name] = default

    def register(self, name: str) -> Any:
        parameters = (
            f"{type}{f'(a{k}!)' * (each in self.written)} {each}"
            + (f"={_spelled(self.defaults[each])}" if each in self.defaults else "")
            for k, (each, type) in enumerate(self.types.items())
        )
        results = "Tensor" if self.count == 1 else f"({', '.join(['Tensor'] * self.count)})"
        schema = f"({', '.join(parameters)}) -> {results}"
        registered = torch.library.custom_op(name, self.run, mutates_args=self.written, schema=schema)
        registered.register_fake(self.describe)
        return registered

    def values(self, args: Sequence[Any]) -> dict[str, Any]:
        """The dispatcher leaves out trailing arguments that are at their defaults."""
        return {**self.example, **self.defaults, **dict(zip(self.types, args))}

    def packed(self, results: Sequence[Any]) -> Any:
        if len(results) != self.count:
            raise ArgumentError(
                f"`{self.kernel.__name__}` makes {len(results)} arrays here, and {self.count} for its example"
            )
        return results[0] if self.count == 1 else tuple(results) or None

    def run(self, *args: Any) -> Any:
        """An operator's results are contiguous, and share memory with nothing."""
        bound = inspect.BoundArguments(self.kernel._definition.signature, self.values(args))
        returned = self.kernel(*bound.args, **bound.kwargs)
        returned = () if returned is None else returned if isinstance(returned, tuple) else (returned,)
        results, seen = [], set()
        for tensor, array in zip(returned, self.returned):
            if _is_new(array):
                is_own = root(array.pointer) not in seen and tensor.is_contiguous() and not tensor.storage_offset()
                results.append(tensor if is_own else tensor.clone(memory_format=torch.contiguous_format))
                seen.add(root(array.pointer))
        return self.packed(results)

    def specialize(self, values: Sequence[Any]) -> Specialized:
        arguments: list[Any] = []
        for name, value in zip(self.kernel._definition.names, values):
            if torch.is_tensor(value):
                dtype, shape = dtypes.as_dtype(value.dtype), tuple(map(_hint, value.shape))
                operand = Operand(dtype, shape, tuple(_hint(each) * dtype.itemsize for each in value.stride()), 0)
                slot = sum(type(each) is Placed for each in arguments)
                arguments.append(Placed(dtype, shape, operand.strides, operand.extent, 0, slot))
            else:
                arguments.append(convert(name, _hint(value)))
        return self.kernel._definition.specialize(arguments, {})

    def describe(self, *args: Any) -> Any:
        """The shape function: the traced program's host arithmetic, on PyTorch's symbolic sizes."""
        values = list(self.values(args).values())
        program = self.specialize(values).variant.trace.program
        sizes = _Sizes(program, values)
        for op in program.body.ops:
            if isinstance(op, Guard):
                bool(sizes[op.condition])  # PyTorch then guards on it too
        first = next(each for each in args if torch.is_tensor(each))
        new = filter(_is_new, returned_arrays(program))
        return self.packed(
            [first.new_empty([sizes[x] for x in each.shape], dtype=_torch_dtype(each.dtype)) for each in new]
        )


def _is_spellable(default: Any) -> bool:
    return (
        math.isfinite(default)
        if type(default) is float
        else type(default) in (bool, int) or str(default).isidentifier()
    )


def _spelled(default: Any) -> str:
    return json.dumps(default) if isinstance(default, str) else repr(default)


def _is_new(array: Array) -> bool:
    return isinstance(root(array.pointer).op, Allocate)


def _hint(value: Any) -> Any:
    """What a symbol comes to in the call that is being compiled. Asking this way does not make it a constant."""
    if not isinstance(value, _SYMBOLS):
        return value
    if value.node.hint is None:
        raise UnsupportedError("a kernel cannot be traced for a size that depends on data")
    return value.node.hint


class _Sizes:
    def __init__(self, program: Program, values: Sequence[Any]) -> None:
        self.known: dict[Value, Any] = {}
        for param, source in zip(program.body.params, program.inputs):
            given = values[source.argument]
            if source.kind != "pointer":
                axes = {"size": torch.Tensor.size, "stride": torch.Tensor.stride}.get(source.kind)
                self.known[param] = axes(given, source.axis) if axes else given

    def __getitem__(self, value: Value) -> Any:
        if value.constant is None and value not in self.known:
            assert isinstance(value.op, Elementwise)
            self.known[value] = self.compute(value.op, [self[each] for each in value.op.operands])
        return self.known.get(value, value.constant)

    def compute(self, op: Elementwise, operands: Sequence[Any]) -> Any:
        """What has no symbolic form is computed on numbers, which PyTorch then treats as constants."""
        if op.name == "where":
            return operands[1] if operands[0] else operands[2]
        if op.operands[0].dtype in (dtypes.int32, dtypes.int64) and any(isinstance(x, _SYMBOLS) for x in operands):
            name = "to_index" if op.name == "cast" and op.result.dtype == dtypes.int64 else op.name
            if name in _SYMBOLIC and (result := _SYMBOLIC[name](*operands)) is not NotImplemented:
                return result
        plain = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
        return apply(op, [plain[type(each)](each) if type(each) in plain else each for each in operands])


class _Gradient:
    def __init__(self, forward: _Operator, backward: Kernel) -> None:
        if forward.written or not forward.count:
            raise ArgumentError("only a kernel that returns new arrays, and writes no argument, can have a backward")
        self.forward = forward
        self.suffixes = [""] if forward.count == 1 else list(map(str, range(forward.count)))
        given = [forward.example[name] for name in forward.types]
        results = self.named("result", forward.describe(*given))
        known = {**forward.example, **results, **self.named("grad", forward.describe(*given))}
        if len(known) < len(forward.example) + 2 * forward.count:
            raise ArgumentError("a kernel with a backward cannot have a parameter called `result` or `grad`")
        for name, parameter in backward._definition.signature.parameters.items():
            if name not in known and parameter.default is parameter.empty:
                raise ArgumentError(f"`{backward.__name__}` takes `{name}`", f"It may take: {', '.join(known)}.")
        parameters = backward._definition.signature.parameters.values()
        self.operator = _Operator(backward, {each.name: known.get(each.name, each.default) for each in parameters})
        self.wanted = [
            name
            for name, x in zip(forward.types, given)
            if torch.is_tensor(x) and (x.is_floating_point() or x.is_complex())
        ]
        if self.operator.count != len(self.wanted) or self.operator.written:
            raise ArgumentError(
                f"`{backward.__name__}` must write no argument, and return {len(self.wanted)} new arrays",
                f"Return a gradient for each of: {', '.join(self.wanted)}.",
            )

    def named(self, stem: str, results: Any) -> dict[str, Any]:
        return dict(zip((stem + each for each in self.suffixes), results if isinstance(results, tuple) else [results]))

    def register(self, forward: Any, name: str) -> None:
        registered, names = self.operator.register(name), list(self.operator.types)

        def keep(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            known = self.forward.values(inputs) | self.named("result", output)
            needed = {name: known[name] for name in names if name in known}
            ctx.numbers = {name: each for name, each in needed.items() if not torch.is_tensor(each)}
            ctx.names = [name for name in needed if name not in ctx.numbers]
            ctx.save_for_backward(*map(needed.get, ctx.names))

        def differentiate(ctx: Any, *grads: Any) -> tuple[Any, ...]:
            known = {**self.operator.example, **ctx.numbers, **dict(zip(ctx.names, ctx.saved_tensors))}
            known |= self.named("grad", grads)
            found = registered(*map(known.get, names))
            gradients = dict(zip(self.wanted, found if isinstance(found, tuple) else [found]))
            return tuple(map(gradients.get, self.forward.types))

        forward.register_autograd(differentiate, setup_context=keep)
