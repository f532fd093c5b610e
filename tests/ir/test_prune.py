import pytest

from tilecast.dtypes import int32
from tilecast.ir.builder import Builder
from tilecast.ir.ops import Elementwise, Function, walk
from tilecast.ir.prune import prune_block
from tilecast.ir.values import Type, Value
from tilecast.ir.verifier import verify


def pruned(body):
    """The block that `body(builder, x, memory)` builds, pruned, and the names of its ops."""
    with Builder() as builder:
        params = [Value(Type(int32)), Value(Type(int32, space="global"))]
        block = prune_block(builder.block(params, lambda *values: body(builder, *values)))
    verify(Function("pruned", block))
    return block, [op.name if isinstance(op, Elementwise) else type(op).__name__ for op in walk(block)]


def test_writes_and_volatile_reads_stay_and_unused_work_goes():
    def body(builder, x, memory):
        builder.read(memory, x * 3)
        builder.read(memory, hint="volatile")
        builder.write(memory, 0, x + 1)

    assert pruned(body)[1] == ["Read", "add", "Write"]


@pytest.mark.parametrize(
    ("wanted", "names", "carried"), [(0, ["For", "add", "multiply"], 2), (1, ["For", "multiply"], 1)]
)
def test_a_loop_carries_only_what_its_used_results_depend_on(wanted, names, carried):
    def body(builder, x, _):
        return [builder.loop(0, x, 1, lambda _, a, b, c: [a + b, b * 3, c - a], [x, x, x])[wanted]]

    block, found = pruned(body)
    assert (found, len(block.ops[0].inits)) == (names, carried)


def test_a_while_keeps_what_its_test_reads():
    def body(builder, x, _):
        return [builder.repeat(lambda a, b, c: a < 9, lambda a, b, c: [a + 1, b * 3, c - 5], [x, x, x])[2]]

    assert pruned(body)[1] == ["While", "less", "add", "subtract"]


def test_a_branch_keeps_its_effects_and_loses_its_unused_results():
    def body(builder, x, memory):
        builder.branch(x < 0, lambda: [x * 5], lambda: [x])
        builder.branch(x > 0, lambda: [builder.write(memory, 0, x) or x * 5], lambda: [x])

    block, names = pruned(body)
    assert (names, block.ops[-1].results) == (["greater", "If", "Write"], ())


def test_a_long_chain_needs_no_recursion():
    def body(_builder, x, _memory):
        value = x
        for _ in range(3000):
            value = value * x
        return [value]

    assert len(pruned(body)[1]) == 3000


@pytest.mark.parametrize(
    ("space", "use", "names"),
    [
        ("private", lambda builder, variable: [], []),
        ("private", lambda builder, variable: [builder.read(variable)], ["Declare", "add", "Write", "Read"]),
        (
            "private",
            lambda builder, variable: [builder.read(builder.advance(variable, 1))],
            ["Declare", "add", "Write", "Advance", "Read"],
        ),
        ("shared", lambda builder, variable: [], ["Declare", "add", "Write"]),
    ],
    ids=["unread", "read", "read through a pointer", "shared"],
)
def test_a_write_goes_only_if_nothing_can_read_it(space, use, names):
    def body(builder, x, _):
        variable = builder.declare("variable", int32, 2, space)
        builder.write(variable, 1, x + 1)
        return use(builder, variable)

    assert pruned(body)[1] == names
