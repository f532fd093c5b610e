"""The `for` and `while` statements: unrolled, or emitted as a grid or a sequential loop."""

import ast
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tilecast import dtypes
from tilecast.errors import KernelError
from tilecast.ir.builder import Scope, counter_facts
from tilecast.ir.ops import Block, Elementwise, For, If, While, walk
from tilecast.ir.tile import TileLoop
from tilecast.ir.values import Type, Value, active, constant
from tilecast.language import spaces, trees
from tilecast.language.branches import branch, negation, unless_left
from tilecast.language.carrying import Carrier
from tilecast.language.context import current
from tilecast.language.frames import BREAK, CONTINUE, RETURN, Frame, Poison
from tilecast.language.operands import convert, fits, is_numeric
from tilecast.language.source import assigned_names, own_nodes
from tilecast.language.spaces import Interval, Programs, Range
from tilecast.language.symbols import Tile

Step = Callable[[Any], None]
"""Binds a loop's variable, and traces its body."""

_MOST_STEPS = 32
_MOST_COPIES = 128
_MOST_WHEN_NEEDED = 1024
_GROWING = "multiply", "pow", "shift_left", "bitwise_left_shift"


def run_for(frame: Frame, node: ast.For, subject: Any, step: Step) -> None:
    tracing = current()
    tracing.reached[node] = True
    match subject:
        case range() if tracing.in_grid and not _unrolls(node, len(subject)):
            tracing.rolled.add(node)
            _range(frame, node, Range(subject.start, subject.stop, subject.step), step)
        case Programs():
            _grid(frame, node, subject, step)
        case Interval(tiled=False):
            raise KernelError("tc.each is an axis of a grid", "Write tc.grid(tc.each(n)), or range(n) to go in order.")
        case Interval() if not tracing.in_grid:
            raise KernelError("a loop over tc.tiles needs a grid loop around it", "For parallel tiles, use tc.grid(n).")
        case Interval():
            _tiles(frame, node, subject, step)
        case Range() if tracing.in_grid:
            _range(frame, node, subject, step)
        case _:
            _unrolled(frame, subject, step)


def names_passed_by() -> list[str]:
    """The variables of the loops over tiles that this variant folds away. A schedule for all variants may name them."""
    skipped = (node for node, reached in current().reached.items() if not reached)
    tiled = (node for node in skipped if re.match(r"(\w+\.)?(grid|tiles)\(", ast.unparse(node.iter)))
    return assigned_names([node.target for node in tiled])


def _unroll_if_it_may_wrap(node: ast.stmt, scope: Scope, known: Iterable[Value]) -> None:
    """Python's integers do not wrap, so rolling a compile-time loop must not change what `1 << k` or `p *= k` gives."""
    tracing, derived = current(), set(known)
    if node not in tracing.rolled or node in tracing.lessons.unroll:
        return
    for op in walk(scope.close()):
        if isinstance(op, Elementwise) and all(x in derived or x.constant is not None for x in op.operands):
            derived.add(op.result)
            if op.name in _GROWING and op.result.dtype == tracing.index and not op.exact:
                tracing.lessons.unroll.add(node)
                tracing.stale = True


def _unrolls(node: ast.stmt, steps: int) -> bool:
    tracing = current()
    if node in tracing.lessons.unroll:
        return steps * tracing.unrolled <= _MOST_WHEN_NEEDED or steps <= _MOST_STEPS
    return steps <= 1 or (steps <= _MOST_STEPS and steps * tracing.unrolled <= _MOST_COPIES)


def _has_left(frame: Frame) -> bool:
    return frame.variables[BREAK] is True or frame.variables[RETURN] is True


def _unrolled(frame: Frame, items: Iterable[Any], step: Step) -> None:
    tracing = current()
    steps = len(items) if isinstance(items, range | tuple | list) else 1
    with tracing.setting(unrolled=tracing.unrolled * steps):
        for item in items:
            unless_left(frame, lambda: step(item))  # noqa: B023
            frame.variables[CONTINUE] = False
            if _has_left(frame):
                break


def _names(target: ast.expr, count: int) -> list[str]:
    """Names for the axes of a loop, from its variables."""
    if isinstance(target, ast.Name):
        return [target.id] if count == 1 else [f"{target.id}{k}" for k in range(count)]
    items = target.elts if isinstance(target, ast.Tuple | ast.List) else []
    star = next((k for k, item in enumerate(items) if isinstance(item, ast.Starred)), None)
    if star is not None and len(items) - 1 <= count:
        items = items[:star] + [items[star]] * (count - len(items) + 1) + items[star + 1 :]
    if len(items) != count:
        hint = "One axis yields one index, not a tuple." if count == 1 else None
        raise KernelError(f"this loop has {count} {'axis' if count == 1 else 'axes'}, but unpacks {len(items)}", hint)
    return [item.id if isinstance(item, ast.Name) else f"axis{k}" for k, item in enumerate(items)]


def _counter_name(target: ast.expr) -> str:
    if not isinstance(target, ast.Name):
        raise KernelError("a sequential loop has one variable", "Nest a loop for each axis.")
    return target.id


def _grid(frame: Frame, node: ast.For, programs: Programs, step: Step) -> None:
    before = dict(frame.variables)
    frame.watched, frame.reads = {name: before[name] for name in assigned_names(node.body) if name in before}, {}
    names = _names(node.target, len(programs.axes))
    single = len(names) == 1 and isinstance(node.target, ast.Name)
    spaces.run_grid(programs, names, lambda indices: step(indices[0] if single else indices))
    after, frame.variables, frame.watched = frame.variables, dict(before), {}
    for flag, word in ((BREAK, "break"), (RETURN, "return")):
        if after[flag] is not False:
            hint = "Programs are unordered, so one cannot stop the others. End a program early with `continue`."
            raise KernelError(f"`{word}` cannot leave a grid loop", hint)
    hint = "Programs are independent: use another name inside the grid, and share results through arrays or atomics."
    for name, value in after.items():
        if name.isidentifier() and not (name in before and trees.same(before[name], value)):
            if name in frame.reads and any(map(is_numeric, trees.leaves(before[name]))):
                raise KernelError(
                    f"a grid loop cannot carry `{name}` from one program to the next", hint, frame.reads[name]
                )
            frame.variables[name] = Poison(f"`{name}` was assigned inside a grid loop that has ended", hint)


def _carrier(frame: Frame, node: ast.For) -> tuple[Carrier, list[str]]:
    targets = assigned_names([node.target])
    return Carrier(frame, [name for name in assigned_names(node.body) if name not in targets]), targets


def _tiles(frame: Frame, node: ast.For, interval: Interval, step: Step) -> None:
    builder = active()
    axis, bounds, variable = spaces.enter(interval, _counter_name(node.target))
    assert axis.axis is not None
    carrier, targets = _carrier(frame, node)
    scope = carrier.trace(lambda: step(variable()))
    body = scope.close(carrier.yields)
    if carrier.done is not None:  # a loop over tiles has no early exit, so its remaining steps do nothing
        with builder.scope() as scope:
            skipped = Block((), (), tuple(carrier.params))
            guard = builder.emit(If(tuple(carrier.fresh()), ~carrier.params[carrier.done], body, skipped))
        body = scope.close(guard.results)
    body = Block((*bounds, *carrier.params), body.ops, body.yields)
    loop = TileLoop(tuple(carrier.fresh()), axis.axis, axis.start, axis.stop, tuple(carrier.inits), body)
    carrier.leave(builder.emit(loop).results, targets)


def _range_bounds(subject: Range) -> list[Value]:
    """Start, stop and step in the index dtype, or in int64 if one of them is a scalar that needs it."""
    items = subject.start, subject.stop, subject.step
    values = [spaces.bound(item) for item in items]
    known = [item.value.facts for item in items if isinstance(item, Tile)]
    if all(fits(facts.low, values[0].dtype) and fits(facts.high, values[0].dtype) for facts in known):
        return values
    return [convert(item, dtypes.int64) for item in items]


def _range(frame: Frame, node: ast.For, subject: Range, step: Step) -> None:
    tracing, builder = current(), active()
    first, last, stride = start, stop, by = _range_bounds(subject)
    dtype, name = start.dtype, _counter_name(node.target)
    # Any other range counts its steps, which keeps a counter from overflowing on its way past the end.
    direct = by.facts.low > 0 and fits(stop.facts.high - 1 + by.facts.high, dtype)
    if not direct:
        first, last, stride = constant(0, dtype), _steps(start, stop, by), constant(1, dtype)
    counter = Value(Type(dtype), name, counter_facts(first, last, stride))
    if direct and (limit := spaces.ceiling(stop)) is not None:
        tracing.extents[counter] = tracing.ceilings[counter] = limit

    def body() -> None:
        value = counter if direct else builder.apply("add", start, builder.apply("multiply", counter, by))
        step(Tile(value, weak=True, positional=dtype == tracing.index))

    carrier, targets = _carrier(frame, node)
    scope = carrier.trace(body)
    _unroll_if_it_may_wrap(node, scope, [counter, *carrier.from_literals()])
    if (done := carrier.done) is None:
        scope.params = (counter, *carrier.params)
        loop = For(tuple(carrier.fresh()), first, last, stride, tuple(carrier.inits), scope.close(carrier.yields))
        results = builder.emit(loop).results
    else:
        with tracing.reopened(scope):
            following = counter + stride
        test = builder.block([Value(Type(dtype), name), *carrier.fresh()], lambda k, *rest: [(k < last) & ~rest[done]])
        results = _emit_while(carrier, scope, test, [(first, counter, following)])[1:]
    carrier.leave(results, targets)


def _steps(start: Value, stop: Value, by: Value) -> Value:
    """The length of a range, worked out in unsigned integers, which hold any distance."""
    builder = active()
    unsigned = dtypes.integer(dtypes.bits(start.dtype), signed=False)
    upward = by > 0
    low, high = builder.where(upward, start, stop), builder.where(upward, stop, start)
    distance = builder.apply("subtract", high.cast(unsigned), low.cast(unsigned))
    whole = builder.apply("floor_divide", distance - 1, builder.apply("abs", by).cast(unsigned))
    return builder.where((low < high) & by.not_equal(0), (whole + 1).cast(start.dtype), 0)


def _emit_while(
    carrier: Carrier, scope: Scope, test: Block, counters: Sequence[tuple[Value, Value, Value]] = ()
) -> tuple[Value, ...]:
    rows = [*counters, *zip(carrier.inits, carrier.params, carrier.yields)]
    inits, scope.params, yields = (tuple(row[k] for row in rows) for k in range(3))
    results = tuple(Value(param.type, param.name) for param in scope.params)
    return active().emit(While(results, inits, test, scope.close(yields))).results


def run_while(frame: Frame, node: ast.While, body: Callable[[], None]) -> None:
    """Unrolls the loop if that ends it soon, and otherwise starts it again as a run-time one."""
    tracing = current()
    scope, before = tracing.builder.scopes[-1], dict(frame.variables)
    emitted, shared, location = len(scope.ops), dict(scope.shared), tracing.builder.location
    for count in itertools.count():
        tracing.builder.location = location
        test = frame.evaluate(node.test, condition=True)
        if test is False:
            return
        if test is not True:
            break
        if tracing.in_grid and not _unrolls(node, count + 1):
            tracing.rolled.add(node)
            break
        body()
        frame.variables[CONTINUE] = False
        if _has_left(frame):
            return
        if frame.variables[BREAK] is not False or frame.variables[RETURN] is not False:
            break
    del scope.ops[emitted:]
    scope.shared, frame.variables, tracing.builder.location = shared, before, location
    _run_time_while(frame, node, body)


def _run_time_while(frame: Frame, node: ast.While, body: Callable[[], None]) -> None:
    tracing = current()
    if any(isinstance(each, ast.NamedExpr) for each in own_nodes([node.test])):
        raise KernelError(
            "`:=` is not supported in the condition of a run-time `while`", "Use `while True` and `break`."
        )
    carrier = Carrier(frame, assigned_names(node.body))
    scope = carrier.trace(body)
    _unroll_if_it_may_wrap(node, scope, carrier.from_literals())
    with tracing.region() as test:
        test.params = tuple(carrier.fresh())
        carrier.enter(test.params)
        going = True if carrier.done is None else negation(Tile(test.params[carrier.done]))
        holds = branch(frame, going, lambda: frame.evaluate(node.test, condition=True), lambda: False)
        if holds is True:
            raise KernelError("this `while` loop never ends", "Give it a condition that can fail, or a `break`.")
        verdict = convert(holds, dtypes.bool_)
    carrier.leave(_emit_while(carrier, scope, test.close([verdict])))
    endless = isinstance(node.test, ast.Constant) and node.test.value
    if endless and BREAK not in carrier.exits:
        frame.variables[RETURN] = True
