"""Each rule of the language, broken, and the message that says so."""

import re
import textwrap

import numpy as np
import pytest
from tests.language.support import define, numbers, run, traced

import tilecast as tc

# x is float32[4, 6], v is float32[4], k is int32[4], n is 3. `;;` starts a line, and `>` indents it.
IN_A_GRID = """
if v[i] > 0: pass => a tile cannot be the condition of an `if` ... tc.where(condition, a, b)
while v[i] > 0: pass => a tile cannot be the condition
a = (v[i] > 0) and (v[i] < 1) => combine masks with &, | and ~
a = 0 < v[i] < 1 => a tile cannot be the condition
x.T[j, i] = x[i, j] => shape (i, j) does not fit the shape (j, i) ... .T
a = x[i, j] + v[i] => shapes (i, j) and (i,) do not broadcast ... [:, None]
a = v[i] + tc.zeros(8) => A loop's axis matches only itself or 1
a = tc.zeros(7) + tc.zeros(8) => shapes (7,) and (8,) do not broadcast
v[0] = v[i] => shape (i,) does not fit the shape ()
a = x[i, j] @ x[i, j] => inner axes of a product ... Transpose the second with .T
a = x[i, j][None] @ x[i, j].T => one or two axes
a = tc.dot(x[i, j], x[i, j].T, precision="high") => 'high' is not a precision
a = tc.dot_scaled(x[i, j], x[i, :2], x[i, j].T, None) => not one for each 32 along K
a = i * 64 => `i` is a tile index, not a number ... i.index
a = i == j => `i` is a tile index
a = x + 1 => `x` is an array in memory, not a value ... x[i, j]
a = v[i] + "text" => expected a number or a tile, not a str
a = v[i] + np.ones(4) => tc.constant(array)
a = np.exp(v[i]) => NumPy's `exp` cannot take
a = [1, 2][k[0]] => known only at run time ... tc.constant(table)
a = max(v[i]) => Reduce a tile with tc.max
a = sum(v[i]) => has no compile-time length
a = v[i].exp() => Write tc.exp(tile, ...)
a = v[i].to(tc.int8) => has no attribute `to` ... .astype(dtype)
a = tc.cumsum(v[i]) => tilecast has no `cumsum` ... tc.cumulative_sum
a = tc.argmx(v[i]) => Did you mean tc.argmax
a = tc.sum(v[i], dim=0) => It takes (x, /, axis=None ... Write axis= for dim=
a = v[i].max(0, keepdim=True) => Write keepdims= for keepdim=
tc.store(v, i, 0, mask=True) => Write where= for mask=
a = tc.max(v[i], 0.0) => use tc.maximum
a = len(i) => i.stop - i.start
a = i.size => i.stop - i.start
a = np.ones(4)[i] => NumPy cannot take the tile index `i` ... tc.constant(table)
a = pow(k[0], 2, 5) => with a modulus takes only compile-time values
a = math.atan2(v[0]) => takes 2 operands, not 1
a = round(v[0], 1) => takes 1 operand, not 2
a = v[k[0] : k[0] * 2] => needs a compile-time length
a = v[k[0] :] => needs a compile-time length
a = v[k[i] : k[i] + 2] => needs a compile-time length
a = tc.load(x, (k[i], k[i], ...)) => a slice cannot stand among several integer tiles
for r in reversed(tc.tiles(n)): pass => cannot be walked backwards
for r, s in tc.tiles(n, n): pass => a sequential loop has one variable
a = "a" ;; for r in range(n): a += "b" => `a` is a str that changes from one step
a = v[i, j] => `v` has 1 axis, but is given 2 indices
a = x[..., ...] => only one `...`
a = v[v[i]] => an index must be an integer, not a float32 tile
a = v[v[i] > 0] => To choose by a mask
a = v[n / 2] => an index must be an integer, not a float
a = v[k[0] : k[1]] => needs a compile-time length
a = v[i][1:] => needs a compile-time axis, but the schedule picks the length of `i`
a = tc.concat([v[i], v[i]]) => joining tiles needs a compile-time axis
a = tc.concat([x[i, :], tc.zeros(3)]) => tiles of one rank
a = tc.stack(v[i]) => takes a list of one or more tiles
a = tc.stack([v[i], x[0, j]]) => cannot be joined along axis 0
a = tc.zeros(7)[7] => the index 7 is outside a tile's axis of size 7
a = tc.zeros(7).reshape(2, -1) => shape (7,) cannot take the shape (2, 3)
a = x[i, j].reshape(j, i) => a loop's axis stays in its place
a = tc.squeeze(x[i, j], 0) => cannot be squeezed
a = tc.take_along_axis(x[i, j], k[i]) => need as many axes as the tile
a = tc.permute_dims(x[i, j], (0, 0)) => does not name each of 2 axes once
a = v[i] ;; a[0] = 1 => a tile cannot be changed in place
a = tc.zeros(k[0]) => a tile's size must be an integer that is known before the grid starts
a = tc.zeros(-1) => a tile cannot have the size -1
a = tc.arange(k[0]) => start + tc.arange(length)
a = tc.arange(0, 4, 0) => step cannot be 0
a = tc.static(k[0]) => cannot be a compile-time value
a = tc.empty(4) => tc.empty cannot be inside a grid loop
a = tc.sum(x[i, j], axis=2) => there is no axis 2 among 2 axes
a = tc.sum(x[i, j], axis=(0, -2)) => name one axis twice
a = tc.cumulative_sum(x[i, j]) => needs an axis
a = tc.max(v[i] * 1j) => tc.max is not defined for complex numbers
a = tc.sort(v[i] * 1j) => complex numbers have no order
a = v[i] * 1j < 0 => `less` is not defined for a complex64 tile
a = v[i] & 1 => `bitwise_and` is not defined for a float32 tile
a = k[i] + k[i].astype(tc.uint64) => no dtype holds both int32 and uint64
a = k[i].astype(tc.uint8) // 300 => 300 does not fit in uint8
a = v[i].view(tc.int8) => cannot be viewed as int8
a = tc.exp(v[i], 2) => tc.exp takes 1 operand, not 2
a = tc.random(0.5, k[i]) => the seed of tc.random must be an integer
a = tc.reduce(tc.add, v[i], 0, v[0]) => the identity of tc.reduce must be a compile-time number
a = tc.scan(tc.add, (v[i], v[i]), 0, 0) => an identity for each of its 2 tiles
a = tc.reduce(lambda a, b: a + b / 2, k[i], 0, 0) => takes int32, but gives a float32 scalar
a = v.sum() => an array has no attribute `sum`
a = tc.reduce(lambda a, b: (a, b), v[i], 0, 0) => must give 1 values
a = tc.reduce(lambda a, b: a + v[0], v[i], 0, 0) => a load cannot be part of a function of single elements
t = v[i] ;; a = tc.reduce(lambda a, b: a + t, t, 0, 0) => must work on single elements
a = tc.load(x, (k[i],)) => needs an index for each of its 2 axes
a = tc.load(v[i], 0) => tc.load takes an array
a = tc.load(v, 0, hint="fast") => 'fast' is not a hint
tc.atomic_or(v, 0, 1) => tc.atomic_or is not defined for float32
tc.atomic_add(v, i.index, v[i][:, None]) => which repeats `i`
tc.constant([1])[0] = 2 => a table from tc.constant cannot be written
a = tc.inline({"ptx": ""}, dtype=tc.int32) => 'ptx' is not a target language
a = tc.inline("{0}", v[i], dtype=tc.int32) => must be a dict of text by language
a = tc.inline({"c": "{1}"}, v[i], dtype=tc.int32) => is not one of the 1 arguments
tc.extern("f(); g", dtype=None) => is not the name of a C function
tc.print(v) => tc.print takes values, not an array
for p in tc.grid(n): pass => a grid loop cannot be inside a grid loop
for p in tc.each(n): pass => tc.each is an axis of a grid
for r in tc.tiles(k[i]): pass => a loop's bound must be a scalar
for r in range(v[0]): pass => a loop's bound must be an integer
for r in range(0, n, 0): pass => step cannot be 0
for r in tc.tiles(n, size=0): pass => at least 1
for r in v: pass => `v` is an array, which cannot be iterated over
a = [r for r in tc.tiles(n)] => can only be looped over directly
a = [r for r in range(n)] => tc.static(n)
break => `break` cannot leave a grid loop
if k[0]: return => `return` cannot leave a grid loop ... `continue`
n += 1 => a grid loop cannot carry `n`
while True: pass => this `while` loop never ends
while (a := k[0]) > 0: pass => `:=` is not supported
if k[0]: a = 1 ;; v[0] = a => `a` is assigned on only one side of a run-time `if`
a = v[i] ;; if k[0]: a = k[i] ;; v[i] = a => `a` is an int32 tile of shape (i,) on one side ... a float32 tile
a = v if k[0] else k => Only numbers and tiles can depend on a run-time condition
def g(): ;; >if k[0]: return 1 ;; g() => the function's result is None on one side ... an int on the other
for r in range(n): a = r ;; v[0] = a => `a` exists only inside a run-time loop that has ended
for r in tc.tiles(n): pass ;; v[r] = 0 => `r` exists only inside a run-time loop
for r in range(n): a = a + 1 => `a` is used before it is assigned
a = k[i] ;; for r in range(n): a = a * 0.5 => `a` is an int32 tile of shape (i,) before the loop, but a float32 tile
a = 0.0 ;; for r in range(n): a += v[i] => `a` is a float before the loop ... tc.zeros(shape, dtype)
a = None ;; for r in range(n): a = v[i] if a is None else a => `a` is None before the loop
a = [] ;; for r in range(n): a.append(r) => a `list` from outside is changed inside a run-time loop
a = {} ;; if k[0]: a["key"] = 1 => a `dict` from outside is changed
a = zip([1], [2]) ;; for r in range(n): next(a) => the iterator `a` would be used up
assert k[0] > 0 => `assert` is checked before the grid starts
if k[0]: assert False => `assert` is checked before the grid starts
if k[0]: raise ValueError => `raise` is not supported under a run-time condition
def g(a): return g(a - 1) if a else 0 ;; g(k[0]) => Recursion must end on compile-time values
def g(a): pass ;; g() => the arguments do not suit g()
"""

ON_THE_HOST = """
v[0] = 1 => a store needs a grid loop around it
a = v[0] + 1 => is an array in memory, not a value
a = tc.arange(4) => tc.arange needs a grid loop around it
a = n.astype(tc.int8) + 1 => needs a grid loop around it
for r in tc.tiles(n): pass => a loop over tc.tiles needs a grid loop around it
for r in range(n): ;; >for i in tc.grid(n): pass => tc.static(n)
for i in tc.grid(x.shape): pass => tc.grid(*x.shape)
for i in tc.grid(n / 2): pass => a grid's bound must be an integer
for i, j in tc.grid(n): pass => One axis yields one index, not a tuple
for i, j in tc.grid(n, n, n): pass => this loop has 3 axes, but unpacks 2
for i in tc.grid(n): a = 1 ;; v = tc.empty(a) => `a` was assigned inside a grid loop that has ended
a, b = 1, 2, 3 => 3 values cannot be unpacked into 2 names
a = [0, 1][n / 3] => a float cannot stand for an integer
a = n + 2**70 => must fit in int64
a = v[::0] => a slice's step cannot be 0
a = v[0].view(tc.int8) => has no axes
a = tc.packed(v.view(tc.uint8), tc.int8) => tc.packed gives 4-bit values
a = tc.constant(v) => tc.constant takes a NumPy array or a list
return n => a kernel returns nothing, an array or a tuple of arrays, not an int
return tc.constant([1]) => cannot return a table
return tc.packed(v.view(tc.uint8), tc.int4) => cannot return a packed view
a = unknown => the name `unknown` is not defined
a = 1 // 0 => ZeroDivisionError
a = eval("1") => `eval` is not supported
v.shape = 1 => assigning to this attribute is not supported
try: pass ;; finally: pass => `try` is not supported in a kernel
with v: pass => `with` is not supported
match n: ;; >case _: pass => `match` is not supported
class A: pass => `class` is not supported
global a => `global` is not supported
def g(): ;; >nonlocal n ;; g() => `nonlocal` is not supported
async def g(): pass => `async def` is not supported
yield v => `yield` is not supported
a = [1] ;; del a[0] => this form of `del` is not supported
"""

OF_THE_ARGUMENTS = """
for i in tc.grid(x.shape[1]): v[i] = 0 => v.shape[0] is 4, but `i` runs over x.shape[1], which is 6
for i in tc.grid(x.shape[0]): x[i, :] *= v[:] => x.shape[1] is 6, but v.shape[0] is 4
for i in tc.grid(x.shape[0]): v[i] = x[i, :] @ v[:] => x.shape[1] is 6, but v.shape[0] is 4
for i in tc.grid(n): a = k[i].astype(tc.uint8) % (n * 100) => 300 does not fit in uint8
a = n.shape => `n` is an int, but the kernel reads its `shape` ... Pass an array
for i in tc.grid(4): v[i] = n[i] => `n` is an int, but the kernel indexes it
a, b = v.shape => `v` has the shape (4,), but the kernel expects its rank to be 2
a = v.shape[1] => expects its rank to be at least 2
assert n > 3 => the kernel asserts `n > 3`, which does not hold
assert v.dtype == tc.int8, "bytes only" => bytes only
a = tc.empty(2 - n) => an array cannot have the size -1
a = tc.empty(2, "float128") => float128 is not a supported dtype
a = v[n + 1] => the index 4 is outside an axis of v of size 4
a = x.reshape(5, -1) => x of shape (4, 6) cannot take the shape (5, 4)
a = x.T.reshape(-1) => cannot be reshaped without a copy
a = x.T.view(tc.uint8) => must be contiguous
a = v[:n].view(tc.float64) => do not hold whole float64 values
return v.view(tc.uint8)[1:5].view(tc.int32) => a view as int32 is not aligned
a = tc.packed(v, tc.int4) => tc.packed takes bytes, but v holds float32
a = tc.packed(v.view(tc.uint8), tc.int4)[n:] => must start on a whole byte
"""


def cases(table, error, prelude=""):
    for row in table.strip().splitlines():
        code, message = row.split(" => ")
        lines = [re.sub("^>", "    ", line) for line in code.split(" ;; ")]
        body = prelude + textwrap.indent("\n".join(lines), "    " * bool(prelude))
        yield pytest.param(f"def f(x, v, k, n):\n{textwrap.indent(body, '    ')}\n", error, message, id=code)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        *cases(IN_A_GRID, tc.KernelError, "for i, j in tc.grid(*x.shape):\n"),
        *cases(ON_THE_HOST, tc.KernelError),
        *cases(OF_THE_ARGUMENTS, tc.ArgumentError),
    ],
)
def test_a_broken_rule_names_the_cause_and_the_line(text, error, message):
    with pytest.raises(error) as raised:
        run(define(text), numbers(4, 6), numbers(4), numbers(4, dtype=np.int32), 3)
    assert re.search(".*".join(map(re.escape, message.split(" ... "))), str(raised.value), re.DOTALL)
    assert raised.value.location.text.strip() in text


def test_an_error_has_a_caret_and_the_call_chain():
    text = """\
        def relu(größe):
            return größe if größe > 0 else 0
        def layer(x):
            return relu(x)
        def f(x):
            for i in tc.grid(x.shape[0]):
                x[i] = layer(x[i])
    """
    with pytest.raises(tc.KernelError) as raised:
        traced(define(text), numbers(3))
    _, line, caret, inner, outer, _ = str(raised.value).splitlines()
    assert line[caret.index("^") : len(caret)] == "größe > 0"
    assert re.fullmatch(r"  called from <cell \d+>:4    return relu\(x\)", inner)
    assert outer.endswith(":7    x[i] = layer(x[i])")


def test_a_value_that_escapes_its_loop_is_refused():
    class Hidden:
        value = None

        def keep(self, value):
            setattr(Hidden, "value", value)  # noqa: B010

    def f(x):
        for i in tc.grid(x.shape[0]):
            for _ in range(x.shape[0]):
                Hidden().keep(x[i])
            x[i] = Hidden.value

    with pytest.raises(tc.KernelError, match="belongs to a loop or a branch that has ended"):
        traced(f, numbers(3))


def test_the_language_outside_a_kernel_is_refused():
    with pytest.raises(tc.KernelError, match="works only inside a kernel"):
        tc.zeros(3)


def test_a_kernels_own_exception_passes_through():
    def f(x):
        if x.shape[0] > 2:
            raise ValueError(f"{x.shape[0]} is too many")

    with pytest.raises(ValueError, match=r"^3 is too many$"):
        traced(f, numbers(3))
