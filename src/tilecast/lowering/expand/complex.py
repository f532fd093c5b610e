"""Complex values as pairs of real ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilecast import dtypes
from tilecast.dtypes import DType
from tilecast.errors import KernelError
from tilecast.ir.builder import Builder
from tilecast.ir.ops import (
    Advance,
    Block,
    Call,
    Elementwise,
    Extern,
    Function,
    If,
    Inline,
    Op,
    Print,
    operands_of,
    results_of,
    substituted,
)
from tilecast.ir.program import Program, Table
from tilecast.ir.prune import prune
from tilecast.ir.rewrite import Rewriter
from tilecast.ir.tile import Access, Arrange, Array, Atomic, Dot, Grid, Load, Pick, Store
from tilecast.ir.values import Type, Value, constant
from tilecast.lowering.expand import complex_arithmetic
from tilecast.lowering.expand.complex_arithmetic import Complex, Formula
from tilecast.lowering.expand.expansion import HOST_DEPTH, reachable


def split_complex(program: Program) -> Program:
    """No complex value or array remains inside a grid.

    The host keeps its complex arguments, allocations and results, and hands the grids real views and parts of them.
    """
    if not any(map(_touches_complex, reachable(program.body))):
        return program
    return prune(_Splitter(program.fast_math).program(program))


def _is_complex(value: Value) -> bool:
    return dtypes.is_complex(value.dtype)


def _is_pair(value: Value) -> bool:
    return _is_complex(value) and value.type.space is None


def _touches_complex(op: Op) -> bool:
    return any(map(_is_complex, (*results_of(op), *operands_of(op))))


class _Splitter(Rewriter):
    """Each old complex value has two stand-ins, which are bound like any old value.

    An op that only passes values along is therefore rewritten on the stand-ins, and copied as usual.
    """

    def __init__(self, fast_math: bool) -> None:
        from tilecast.lowering.expand import complex_functions, complex_power

        super().__init__()
        self.formulas = complex_functions.FORMULAS | complex_power.formulas(fast_math)
        self.stand_ins: dict[Value, tuple[Value, Value]] = {}
        self.real_pointers: dict[Value, Value] = {}
        self.library: dict[tuple[str, DType], Function] = {}

    def halves(self, old: Value) -> tuple[Value, Value]:
        real = dtypes.real_part(old.dtype)
        if old.constant is not None:
            return constant(old.constant.real, real), constant(old.constant.imag, real)
        if old not in self.stand_ins:
            first, second = (Value(Type(real, old.shape), old.name and f"{old.name}_{part}") for part in ("re", "im"))
            self.stand_ins[old] = first, second
        return self.stand_ins[old]

    def flat(self, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(part for value in values for part in (self.halves(value) if _is_pair(value) else (value,)))

    def pair(self, old: Value) -> Complex:
        return Complex(*self[self.halves(old)])

    def bind_parts(self, old: Value, parts: Sequence[Value]) -> None:
        whole = [part if part.shape == old.shape else self.builder.splat(part, old.shape) for part in parts]
        self.bind_all(self.flat([old]), whole)

    # The host

    def program(self, program: Program) -> Program:
        with Builder() as builder:
            params = [self.define(param) for param in program.body.params]
            with builder.scope(params) as scope:
                self.offer(program.body.params)
                for op in program.body.ops:
                    builder.location = op.location
                    self.visit_host(op)
                return replace(program, body=scope.close())

    def visit_host(self, op: Op) -> None:
        if isinstance(op, Grid):
            self.copy(op)
        elif isinstance(op, Advance | Table) and _touches_complex(op):
            self.pointer(op)
        else:
            self.copy(op)
            self.offer(results_of(op))

    def offer(self, values: Sequence[Value]) -> None:
        """Makes the real forms of host values. Those that no grid uses are pruned."""
        for old in filter(_is_complex, values):
            if old.type.space:
                self.real_pointers[old] = self.builder.advance(self[old], 0, dtypes.real_part(old.dtype)).named(
                    old.name
                )
            else:
                self.bind_parts(old, [self.builder.apply(part, self[old]) for part in ("real", "imag")])

    # Memory

    def pointer(self, op: Advance | Table) -> None:
        builder, real = self.builder, dtypes.real_part(op.result.dtype)
        if isinstance(op, Table):
            table = op.result.fresh(replace(op.result.type, dtype=real))
            table.known = op.result.known
            new = builder.emit(Table(table, op.data.copy().view(real))).result
        else:
            offset = self[op.offset] * (2 if _is_complex(op.result) else 1)
            new = builder.advance(self.real_form(op.memory), offset, real)
        if _is_complex(op.result):
            self.real_pointers[op.result] = new.named(op.result.name)
            self.copy(op)
        else:
            self.bind(op.result, new)

    def real_form(self, old: Value) -> Value:
        return self.real_pointers.get(old) or self[old]

    def views(self, array: Array) -> list[Array]:
        builder, real = self.builder, self.real_form(array.pointer)
        with builder.hoisted(HOST_DEPTH):
            strides = tuple(stride * 2 for stride in self[array.strides])
            imaginary = builder.advance(real, 1).named(real.name and f"{real.name}_im")
        return [Array(pointer, real.dtype, self[array.shape], strides) for pointer in (real, imaginary)]

    def access(self, op: Access) -> None:
        if isinstance(op, Atomic) and op.kind != "add":
            message = f"atomic_{op.kind} does not take complex numbers"
            raise KernelError(message, "Only tc.atomic_add does. Use a real view of the array.", op.location)
        for half, view in enumerate(self.views(op.array)):
            self.clone(self.half_of(op, half), array=view)

    def half_of(self, op: Op, half: int) -> Op:
        changes = {
            name: substituted(item, lambda value: self.halves(value)[half] if _is_pair(value) else value)
            for name, item in op.__dict__.items()
        }
        return replace(op, **changes)

    # Grids

    def block(self, block: Block) -> Block:
        return super().block(Block(self.flat(block.params), block.ops, self.flat(block.yields)))

    def visit(self, op: Op) -> None:
        match op:
            case If(results, condition, then, otherwise) if self[condition].constant is not None:
                taken = then if self[condition].constant else otherwise
                self.bind_all(self.flat(results), self.contents(replace(taken, yields=self.flat(taken.yields))))
            case _ if not _touches_complex(op):
                self.copy(op)
            case Elementwise(result):
                self.bind_parts(result, self.elementwise(op))
            case Advance() | Table():
                self.pointer(op)
            case Load() | Store() | Atomic():
                self.access(op)
            case Arrange() | Pick():
                self.copy(self.half_of(op, 0))
                self.copy(self.half_of(op, 1))
            case Dot():
                self.dot(op)
            case Print(parts):
                self.clone(replace(op, parts=tuple(each for part in parts for each in self.printed(part))))
            case Inline(result, _, fallback, operands) if fallback is not None:
                self.visit(Call((result,), fallback, operands, location=op.location))
            case Extern(results, _, operands) if not any(map(_is_pair, results + operands)):
                self.clone(op, operands=tuple(map(self.real_form, operands)))
            case Inline() | Extern():
                message = "outside code cannot take or give a complex value"
                raise KernelError(message, "Pass tc.real(z) and tc.imag(z) apart.", op.location)
            case _:
                lists = {"results", "operands", "inits", "identities"} & op.__dict__.keys()
                changes: dict[str, Any] = {name: self.flat(op.__dict__[name]) for name in lists}
                self.clone(replace(op, **changes))

    def printed(self, part: str | Value) -> Sequence[str | Value]:
        if isinstance(part, str) or not _is_pair(part):
            return [part]
        real, imaginary = self.halves(part)
        return ["(", real, "+", imaginary, "j)"]

    def dot(self, op: Dot) -> None:
        def product(left: Value, right: Value, acc: Value) -> Value:
            return self.builder.emit(Dot(Value(acc.type), left, right, acc, op.precision)).result

        a, b, acc = self.pair(op.a), self.pair(op.b), self.pair(op.acc)
        real = product(-a.im, b.im, product(a.re, b.re, acc.re))
        self.bind_parts(op.result, [real, product(a.im, b.re, product(a.re, b.im, acc.im))])

    def elementwise(self, op: Elementwise) -> Sequence[Value]:
        name, dtype = op.name, op.result.dtype
        operands = [self.pair(each) if _is_pair(each) else self[each] for each in op.operands]
        if name in ("cast", "saturate", "bitcast"):
            result = complex_arithmetic.convert(name, operands[0], dtype)
        elif name in complex_arithmetic.FORMULAS:
            result = complex_arithmetic.FORMULAS[name](*operands)
        elif name == "pow" and op.operands[1].constant == 2:
            result = complex_arithmetic.FORMULAS["multiply"](operands[0], operands[0])
        elif name in self.formulas:
            return self.call(op, self.formulas[name])
        else:
            hint = "Apply it to tc.real(z), tc.imag(z) or tc.abs(z)."
            raise KernelError(f"{name} does not take complex numbers", hint, op.location)
        return result.parts if isinstance(result, Complex) else [result]

    def call(self, op: Elementwise, formula: Formula) -> Sequence[Value]:
        """Long formulas become named functions, which the source then holds once."""
        dtype = op.result.dtype
        real = dtypes.real_part(dtype)
        if (op.name, dtype) not in self.library:
            pairs = [
                Complex(*(Value(Type(real), name) for name in names)) for names in ("xy", "uv")[: len(op.operands)]
            ]
            with Builder() as builder, builder.scope([part for pair in pairs for part in pair.parts]) as scope:
                result = formula(*pairs)
                assert isinstance(result, Complex)
                body = scope.close(result.parts)
            self.library[op.name, dtype] = Function(f"{op.name}_{dtypes.SHORT_NAMES[dtype]}", body, precise=True)
        results = tuple(Value(Type(real, op.result.shape)) for _ in range(2))
        return self.builder.emit(Call(results, self.library[op.name, dtype], self[self.flat(op.operands)])).results
