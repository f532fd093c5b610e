"""Named functions, a target's own expressions, outside functions, and printing."""

import numpy as np
import pytest
from tests.limits import speaks
from tests.support import cast, check_expressions, same, whole

import tilecast as tc


@tc.function
def sum_and_difference(a, b):
    return a + b, a - b


@tc.function
def greatest_divisor(a, b):
    while b != 0:
        a, b = b, a % b
    return a


@tc.function
def least_multiple(a, b):
    return a // greatest_divisor(a, b) * b


@tc.function
def centred(row):
    return row - tc.max(row, axis=1, keepdims=True)


def count_bits(x):
    return sum((x >> k) & 1 for k in (*range(32),))


def test_functions_and_inline_expressions(device):
    a, b, h = whole(0, (19, 37), np.int32, 0, 1000), whole(1, 19, np.int32, 1, 60), whole(2, 19, tc.bfloat16, 200, 256)
    popcount = '{"cuda": "__popc({0})", "c": "__builtin_popcount({0})"}'
    foreign = "opencl" if speaks(device, "wgsl") else "wgsl"
    expected = {
        "sum_and_difference(a, b[:, None])[1]": a - b[:, None],
        "sum_and_difference(h, 1)[0] - h": h + cast(1, tc.bfloat16) - h,
        "greatest_divisor(a, b[:, None])": np.gcd(a, b[:, None]),
        "least_multiple(b, b * 0 + 12)": np.lcm(b, 12),
        "tc.reduce(greatest_divisor, a * b[:, None], 1, 0)": np.gcd.reduce(a * b[:, None], 1),
        "centred(a)": a - a.max(1, keepdims=True),
        f"tc.inline({popcount}, a * 77777, dtype=tc.int32, fallback=count_bits)": count_bits(a * 77777),
        f'tc.inline({{"{foreign}": "nothing({{0}})"}}, b, dtype=tc.int32, fallback=count_bits)': count_bits(b),
        # The template is an expression of its own, and each argument is one too, whatever surrounds them.
        '3 * tc.inline(dict.fromkeys(("c", "cuda"), "{0} - {1}"), b, b + 1, dtype=tc.int32, fallback=tc.subtract)': b
        * 0
        - 3,
    }
    helpers = (sum_and_difference, greatest_divisor, least_multiple, centred, count_bits)
    check_expressions(device, expected, helpers={each.__name__: each for each in helpers}, a=a, b=b, h=h)


DEFINITIONS = """
QUALIFIER float scale_and_shift(float x, int shift) { return 2 * x + shift; }
QUALIFIER void record(int *log, int place) { log[place] += place + 1; }
"""
SOURCE = {"c": DEFINITIONS.replace("QUALIFIER", "static"), "cuda": DEFINITIONS.replace("QUALIFIER", "__device__")}
SOURCE["hip"] = SOURCE["cuda"]
SOURCE |= {
    language: DEFINITIONS.replace("QUALIFIER", "static").replace("int *", f"{space} int *")
    for language, space in (("opencl", "__global"), ("metal", "device"))
}


@tc.kernel
def calls_outside(x):
    out, log = tc.empty(x.shape, x.dtype), tc.zeros((2, 64), tc.int32)
    starts = log[1]
    for i in tc.grid(tc.tiles(x.shape[0], size=16)):
        out[i] = tc.extern("scale_and_shift", x[i], 5, dtype=tc.float32, source=SOURCE)
        tc.extern("record", log, i.index, dtype=None, source=SOURCE)
        tc.extern("record", starts, i.start, dtype=None, source=SOURCE)
    return out, log


def test_an_outside_function_runs_once_an_element_or_once_a_program(device):
    x, places = whole(0, 37, np.float32), np.arange(64, dtype=np.int32)
    if device == "interpreter" or speaks(device, "wgsl"):
        with pytest.raises(tc.UnsupportedError, match="scale_and_shift"):
            calls_outside.on(device)(x)
        return
    out, log = calls_outside.on(device)(x)
    same(out, 2 * x + 5)
    same(log, (places + 1) * np.array([places < 37, (places < 37) & (places % 16 == 0)]))


@tc.kernel
def report(x, wide):
    for i in tc.grid(tc.tiles(x.shape[0], size=4)):
        tc.print('100%s"*/\\größe', i.index, x[i], wide[i])
        tc.print("tile", i.start)


def test_print_gives_a_line_for_each_element_and_keeps_its_text(device, capfd):
    x, wide = np.array([0.5, -2, np.inf, 3, 1024], np.float16), np.arange(5) - (1 << 40)
    if speaks(device, "wgsl") or speaks(device, "metal"):
        with pytest.raises(tc.UnsupportedError, match="cannot print"):
            report.on(device)(x, wide)
        return
    report.on(device)(x, wide)
    tc.synchronize(device)
    lines = sorted(line.split() for line in capfd.readouterr().out.splitlines())
    assert lines[5:] == [["tile", "0"], ["tile", "4"]]
    got = [(text, int(position), float(value), int(large)) for text, position, value, large in lines[:5]]
    assert got == [('100%s"*/\\größe', k, x[k], wide[k]) for k in range(5)]
