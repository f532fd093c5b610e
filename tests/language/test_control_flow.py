"""Control flow on run-time scalars gives what Python itself gives on the same text."""

import random
from collections import namedtuple

import numpy as np
import pytest
from tests.language.support import define, numbers, ops_of, run
from tests.support import same

import tilecast as tc
from tilecast.ir.ops import For, If, While

Pair = namedtuple("Pair", "low high")


def mapped(x, f):
    y = tc.empty(x.shape, tc.int32)
    for p in tc.grid(tc.each(x.shape[0])):
        y[p] = f(x[p])
    return y


def check_against_python(f, values=range(-2, 10)):
    assert run(mapped, np.array(values, np.int32), f).tolist() == [f(value) for value in values]


def early_returns(n):
    if n < 0:
        return -1
    if n % 2:
        half = n // 2
    else:
        return 100
    return half


def return_from_nested_loops(n):
    for a in range(n):
        for b in range(a):
            if a * b == 12:
                return 10 * a + b
    return -n


def loop_that_always_returns(n):
    last = 0
    for k in range(n):
        if n % 2:
            last = k + 1
            return last
        else:
            return last - 5
    return last


def break_continue_and_else(n):
    total = 0
    for k in range(n):
        if k == 2:
            continue
        if total > 12:
            break
        total += k
    else:
        total += 1000
    return total


def break_from_an_unrolled_loop(n):
    for k in range(6):
        if k * k >= n:
            break
    return k


def endless_loop(n):
    while True:
        n += 3
        if n % 5 == 0:
            return n


def known_at_first(n):
    k = 0
    while k < 6:
        if k == n:
            break
        k += 1
    else:
        k = -7
    return k


def steps(n):
    total = 0
    for k in range(20, n, -3):
        total = total * 2 + k
    for k in range(-5, 9, n if n else 4):
        total += k * k
    for k in reversed(range(1, n, 2)):
        total = total * 3 + k
    return total


def logic(n):
    return (
        (n or 50) + (n and 7) + (1 if 0 < n <= 3 < 2 * n else 0) + (not n) + (n in (2, 5)) + (n not in range(1, 9, 3))
    )


def walrus(n):
    if (m := n * 2) > 6 and (m := m + 1) > 10:
        m += 100
    return m


def carried_trees(n):
    state = {"pair": Pair(0, 1), "list": [n, "text"]}
    for _ in range(n):
        pair = state["pair"]
        state = {"pair": Pair(pair.high, pair.low + pair.high), "list": [state["list"][0] + 1, "text"]}
    return state["pair"].low + state["list"][0]


def closures(n):
    def shifted(a, *rest, by=2, **named):
        if a > 3:
            return a + by + sum(rest)
        return offset + len(named)

    offset = n * 3
    first, *others = [shifted(n + k, 1, k, extra=0) for k in range(3) if k != 1]
    return first + (lambda a: a if a > 0 else -offset)(others[0])


def builtins(n):
    return max(n, 2) + min([n, 4, 2 * n]) + abs(n) + int(n / 2) + int(float(n) * 1.5) + bool(n) + sum(divmod(n, 3))


def any_and_all(n):
    return any(n == k for k in (1, 4)) + 2 * all([n > 2, n < 7])


def needs_its_counter(n):
    table, total = [k * k for k in range(200)], 0
    for k in range(200):
        total += table[k] * n
    return total


def long_loops_on_large_integers(n):
    factorial, bits, power = 1, 0, 1
    for k in range(1, 40):
        factorial *= k
    for k in range(50):
        bits += (1 << k) % 1001 * n
    while power % 101 != 34:
        power *= 3
    return factorial % 997 + bits + power % 991


def recursion(n, depth=3):
    return n if depth == 0 or n > 7 else 2 * recursion(n + 2, depth - 1)


@pytest.mark.parametrize(
    "f",
    [
        *(early_returns, return_from_nested_loops, break_continue_and_else, break_from_an_unrolled_loop, endless_loop),
        *(known_at_first, steps, logic, walrus, carried_trees, closures, builtins, any_and_all, needs_its_counter),
        *(loop_that_always_returns, long_loops_on_large_integers, recursion),
    ],
)
def test_a_helper_gives_what_python_gives(f):
    check_against_python(f)


def random_function(seed):
    choose = random.Random(seed).choice

    def number():
        a, b = (choose(["a", "b", "c", "n", "1", "3"]) for _ in range(2))
        return choose([a, f"({a} + {b}) % 11", f"({a} * {b} + 1) % 7", f"({a} if {b} % 2 else 5)"])

    def test():
        simple = [f"{number()} {choose(['<', '>', '=='])} {number()}" for _ in range(2)]
        return choose([simple[0], " and ".join(simple), " or ".join(simple), f"not {simple[0]}"])

    def block(depth, looping):
        lines = []
        for _ in range(choose([1, 2, 3])):
            kind = choose(["set", "set", "if", "if", "for", "while"] if depth < 3 else ["set"])
            if kind == "set":
                lines.append(f"{choose('abc')} = {number()}")
            elif kind == "if":
                leave = choose(["pass", f"return {number()}", *["break", "continue"] * looping])
                lines += [f"if {test()}:", *block(depth + 1, looping), f"    {leave}"]
            elif kind == "for":
                lines += [f"for k{depth} in range({choose(['2', 'n % 4', 'a % 3'])}):", f"    c = c + k{depth}"]
                lines += block(depth + 1, True)
            else:
                lines += [f"w{depth} = 0", f"while w{depth} < {choose(['2', 'b % 3'])}:", f"    w{depth} += 1"]
                lines += block(depth + 1, True)
            if kind != "set" and choose([True, False, False]):
                leave = choose(["pass", "pass", f"return {number()}", *["break", "continue"] * looping])
                lines += ["else:", *block(depth + 1, looping), f"    {leave}"]
        return ["    " + line for line in lines]

    return "\n".join(["def f(n):", "    a, b, c = 0, n, 2", *block(0, False), "    return a + 20 * b + 400 * c", ""])


@pytest.mark.parametrize("seed", [*range(25), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(25, 500))])
def test_a_random_helper_gives_what_python_gives(seed):
    check_against_python(define(random_function(seed)), range(7))


def test_a_range_near_the_end_of_int32_does_not_overflow():
    def count(n):
        total = 0
        for _ in range(n - 10, n, 7):
            total += 1
        return total

    check_against_python(count, [2**31 - 1, 5])


def test_a_tile_loop_can_break_and_a_program_can_end_early():
    def first_large(x):
        y = tc.full(x.shape[:1], -2, tc.int32)
        for p in tc.grid(tc.each(x.shape[0])):
            if p == 1:
                continue
            found = -1
            for j in tc.tiles(x.shape[1], size=4):
                if tc.any(x[p, j] > 8):
                    found = j.start + tc.argmax(x[p, j] > 8)
                    break
            y[p] = found
        return y

    x = np.zeros((3, 14), np.float32)
    x[:2, [6, 9, 13]] = 9
    assert run(first_large, x).tolist() == [6, -2, -1]


def test_compile_time_loops_unroll_unless_they_are_long():
    def f(x, count):
        for i in tc.grid(x.shape[0]):
            value, stride = x[i], 1
            for k in range(tc.static(count)):
                value += k
            while stride < 8:
                value, stride = value * 2, stride * 2
            x[i] = value

    assert not ops_of(For | While, f, numbers(3), 4)
    assert len(ops_of(For | While, f, numbers(3), 5000)) == 1


def test_a_scalar_argument_in_a_condition_stays_a_run_time_value():
    def f(x, limit):
        for i in tc.grid(x.shape[0]):
            if limit > 0:
                x[i] = 1

    assert len(ops_of(If, f, numbers(3), 4)) == 1


@pytest.mark.parametrize("dtype", [tc.float16, tc.float64, tc.uint8])
def test_a_carried_weak_value_takes_the_dtype_that_the_loop_gives_it(dtype):

    def f(x):
        for _ in tc.grid():
            total, late, count, scale = 0, 0, 0, 1
            for k in range(x.shape[0]):
                late = total
                total += x[k]
                count, scale = count + 1, scale * 0.5
            raise LookupError(total.dtype, late.dtype, count.dtype, scale.dtype)

    with pytest.raises(LookupError) as raised:
        run(f, numbers(5, dtype=dtype))
    assert raised.value.args == (dtype, dtype, tc.int32, tc.float32)


def test_a_choice_between_literals_keeps_its_digits_beside_float64():
    def f(x):
        for p in tc.grid(tc.each(2)):
            x[p] *= (0.1 if p == 0 else 0.3) * 3

    x = np.ones(2)
    run(f, x)
    same(x, [0.1 * 3, 0.3 * 3])


def test_arithmetic_on_a_counter_is_as_wide_as_the_dtype_beside_it():
    def f(x):
        for _ in tc.grid():
            for k in range(len(x)):
                x[k] |= 1 << k

    x = np.zeros(64, np.uint64)
    run(f, x)
    assert x.tolist() == [1 << k for k in range(64)]


def test_branches_merge_tiles_and_stretch_literals():
    def f(x):
        y = tc.empty_like(x)
        for p in tc.grid(tc.each(x.shape[0])):
            y[p, :] = x[p, :] * 2 if p % 2 else 0
        return y

    x = numbers(4, 3)
    same(run(f, x), x * np.float32([[0], [2], [0], [2]]))


def test_one_schedule_suits_the_variants_that_fold_its_loop_away():
    @tc.kernel
    def totals(x, whole):
        y = tc.zeros(len(x))
        for i in tc.grid(len(x)):
            if whole:
                y[i] = tc.sum(x[i, :], axis=1)
            else:
                for piece in tc.tiles(x.shape[1]):
                    y[i] += tc.sum(x[i, piece], axis=1)
        return y

    x, kernel = numbers(3, 9), totals.on("interpreter")
    for whole in (False, True):
        assert kernel.with_schedule(tiles={"piece": 4})(x, whole).tolist() == x.sum(1).tolist()
        with pytest.raises(tc.ArgumentError, match="Did you mean `piece`"):
            kernel.with_schedule(tiles={"peice": 4})(x, whole)
