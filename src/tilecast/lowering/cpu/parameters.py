"""The host values that a launch's function takes."""

from collections.abc import Callable
from dataclasses import replace

from tilecast import dtypes
from tilecast.ir.ops import Advance, Block, Function
from tilecast.ir.program import Launch, Table
from tilecast.ir.values import Facts, Type, Value, active


class Parameters:
    def __init__(self) -> None:
        self.params: dict[Value, Value] = {}

    def passed(self, value: Value, name: str | None = None, facts: Facts | None = None) -> Value:
        """A host value, inside the function. Tables are defined there, and so are the views of an array.

        With one pointer for each array, the C compiler is told the truth about which of them are never written.
        """
        builder = active()
        if value.constant is not None:
            return value
        if isinstance(table := value.op, Table):
            return builder.once(table, lambda: builder.emit(Table(value.fresh(), table.data)).result)
        if isinstance(value.op, Advance):
            return builder.advance(self.passed(value.op.memory), self.passed(value.op.offset, "offset"), value.dtype)
        return self.params.setdefault(value, Value(value.type, value.name or name, facts or value.known))

    def for_share(self, count: Value, blocks: Value, body: Callable[[Value], None], name: str) -> None:
        """Loops over this block's run of `count` things."""
        builder = active()
        count, blocks = (
            self.passed(count, f"{name}s", Facts(1, 1 << 62)),
            self.passed(blocks, "blocks", Facts(1, 1 << 30)),
        )
        block = builder.intrinsic("block_index", Type(dtypes.int64), facts=Facts(0, 1 << 30))
        first, last = (count * block // blocks).named("first"), (count * (block + 1) // blocks).named("last")
        builder.loop(first, last, 1, body, name=name)

    def launch(self, name: str, body: Block, blocks: Value, scratch_bytes: int) -> Launch:
        function = Function(name, replace(body, params=tuple(self.params.values())))
        return Launch(function, tuple(self.params), blocks, shared_bytes=scratch_bytes)
