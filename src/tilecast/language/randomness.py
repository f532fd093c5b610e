"""Counter-based random numbers: Threefry-2x32 with 20 rounds, which needs only 32-bit adds, shifts and xors."""

from tilecast import dtypes
from tilecast.errors import KernelError
from tilecast.ir.values import Value, active, constant
from tilecast.language import promotion, shapes
from tilecast.language.context import current, inside_grid
from tilecast.language.operands import convert, level_of, operand
from tilecast.language.symbols import Tile, describe

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def _words(item: object, what: str) -> tuple[Value, Value]:
    """The low and the high half of an integer's 64 bits, so that its dtype makes no difference."""
    number = operand(item)
    if level_of(number) != promotion.INTEGER:
        raise KernelError(f"the {what} of tc.random must be an integer, not {describe(number)}")
    if not isinstance(number, Tile):
        return convert(number, dtypes.uint32), convert(number >> 32, dtypes.uint32)  # type: ignore[operator]
    value = number.value
    if dtypes.bits(value.dtype) == 64:
        high = value >> 32
    else:
        high = constant(0, dtypes.uint32) if value.facts.low >= 0 else value.cast(dtypes.int32) >> 31
    return value.cast(dtypes.uint32), high.cast(dtypes.uint32)


def _threefry(key_low: Value, key_high: Value, a: Value, b: Value) -> tuple[Value, Value]:
    def add(x: Value, y: Value | int) -> Value:
        return active().apply("add", x, y)

    keys = key_low, key_high, key_low ^ key_high ^ _PARITY
    a, b = add(a, keys[0]), add(b, keys[1])
    for step in range(1, 6):
        for rotation in _ROTATIONS[(step - 1) % 2]:
            a = add(a, b)
            b = (b << rotation | b >> 32 - rotation) ^ a
        a, b = add(a, keys[step % 3]), add(b, add(keys[(step + 1) % 3], step))
    return a, b


def random(seed: object, counters: object) -> Tile:
    """A float32 in [0, 1) for each counter. It depends on the seed and the counter alone, on every target."""
    if not current().in_grid:
        inside_grid("tc.random")
    words = *_words(seed, "seed"), *_words(counters, "counter")
    shape = shapes.broadcast_shapes(word.shape for word in words)
    key_low, key_high, low, high = (shapes.spread(word, shape) for word in words)
    # Two neighbouring counters share a block's two words, so a thread that holds both computes the block once.
    even, odd = _threefry(key_low, key_high, low & ~1, high)
    bits = active().where((low & 1).equal(0), even, odd)
    return Tile(active().apply("multiply", (bits >> 8).cast(dtypes.int32).cast(dtypes.float32), 2.0**-24))
