"""The kinds of statement in a random kernel. Each takes a `Writer`, and may write nothing if nothing suits it."""

from tests.random.intervals import is_float, is_integer, promote
from tests.random.library import (
    OUTSIDE_HELPERS,
    complex_function,
    elementary,
    outside_call,
    printing,
    several_operands,
    softmax,
)
from tests.random.writer import (
    Loop,
    Value,
    extent,
    is_modest,
    is_wide_float,
    listed,
    positions,
    spell,
    spread,
    subscript,
    whole_index,
)

from tilecast import dtypes
from tilecast.dtypes import bool_, float32, int32

LENGTHS = [1, 2, 4, 8, 8, 16, 16, 16, 32, 32, 64, 3, 24, 48, 80]
STORAGE_ONLY = (*dtypes.FOUR_BIT, dtypes.float8_e8m0fnu)
HELPERS = {
    **OUTSIDE_HELPERS,
    "compose": "def compose(p, q):\n    return p[0] * q[0], p[1] * q[0] + q[1]",
    "latest": "def latest(p, q):\n    return tc.where(q != 0, q, p)",
    "blend": "@tc.function\ndef blend(p, q):\n    return tc.where(p > q, p - q, q + q), tc.maximum(p, q)",
    "choose": "def choose(first, p, q):\n    if first:\n        return p + p\n    return p - q",
    "digits": (
        "@tc.function\ndef digits(p):\n    count = p * 0\n    while p > 0:\n"
        "        p, count = p // 10, count + 1\n    return count"
    ),
}


def is_real(dtype):
    return is_integer(dtype) or is_float(dtype)


def is_ordered(dtype):
    return dtype.kind != "c"


# Elementwise work


def expression(w, shape, dtype, depth, first=None):
    """Text of `dtype` that broadcasts to `shape`, and has that shape if `first` has."""
    if depth == 0:
        return first or w.operand(shape, dtype)
    a = expression(w, shape, dtype, w.random.randrange(depth), first)
    forms = ["tc.where({c}, {a}, {b})", "tc.where({c}, {b}, {a})"]
    if dtype == bool_:
        forms += ["({a} & {b})", "({a} | {b})", "({a} ^ {b})", "(~{a})", "({a} == {b})", "({a} ^ {c})", "({c} & {a})"]
        forms += [f"tc.logical_{w.pick(['and', 'or', 'xor'])}({{a}}, {{b}})", "tc.logical_not({a})"]
    else:
        forms += ["({a} + {b})", "({a} + {b})", "({a} - {b})", "({b} - {a})", "({a} * {b})", "({b} * {a})", "(-{a})"]
    if is_real(dtype):
        forms += ["tc.maximum({a}, {b})", "tc.minimum({b}, {a})", "abs({a})", "tc.sign({a})", "tc.clip({a}, 1, 3)"]
        forms += ["tc.positive({a})"]
    if is_integer(dtype):
        forms += [f"({{a}} {operator} {{b}})" for operator in ("//", "%", "&", "|", "^", "<<", ">>")]
        forms += ["({b} // {a})", "({b} % {a})", "(~{a})", "({a} ** 2)"]
    if is_wide_float(dtype):
        forms += [
            "({a} / {b})",
            "tc.copysign({a}, {b})",
            "tc.square({a})",
            "tc.reciprocal({a})",
            f"tc.{w.pick(['floor', 'ceil', 'round', 'trunc'])}({{a}})",
        ]
    if dtype.kind == "c":
        forms += ["tc.conj({a})"]
    form, b, c = w.pick(forms), None, None
    if "{b}" in form:
        b = w.weak(dtype) if w.chance(0.35) else expression(w, shape, dtype, w.random.randrange(depth))
    if "{c}" in form:
        c = comparison(w, shape)
    return form.format(a=a, b=b, c=c)


def comparison(w, shape):
    axes = list(enumerate(shape))
    if axes and w.chance(0.3):
        sides = [spread(positions(axis), k, len(shape)) for k, axis in (w.pick(axes), w.pick(axes))]
        return f"({sides[0]} {w.pick(['<', '>=', '=='])} {w.pick([sides[1], 0])} + {w.pick([0, 1, 5, 16])})"
    dtype = w.dtype(is_real)
    a = w.operand(shape, dtype)
    if is_float(dtype) and w.chance(0.15):
        return f"tc.{w.pick(['isnan', 'isinf', 'isfinite', 'signbit'])}({a})"
    b = w.weak(dtype) if w.chance(0.5) else w.operand(shape, dtype)
    return f"({a} {w.pick(['<', '<=', '>', '>=', '==', '!='])} {b})"


def arithmetic(w):
    value = w.value()
    w.bind(expression(w, value.shape, value.dtype, 3, value.text), value.dtype, value.shape)


def mixed(w):
    a, other = w.value(is_real, shape=w.shape()), w.dtype(is_real)
    if is_real(dtype := promote(a.dtype, other)) and is_float(dtype) == (is_float(a.dtype) or is_float(other)):
        w.bind(f"{a} {w.pick('+-*')} {w.operand(a.shape, other)}", dtype, a.shape)


def conversion(w):
    value, dtype = w.value(is_ordered), w.pick([w.dtype(), w.pick(dtypes.ALL)])
    twins = [each for each in w.palette if is_real(each) and each.itemsize == value.dtype.itemsize]
    if twins and is_real(value.dtype) and w.chance(0.25):
        w.bind(f"{value}.view({spell(dtype := w.pick(twins))})", dtype, value.shape)
        return
    saturate = is_real(dtype) and is_real(value.dtype) and dtype != dtypes.float8_e8m0fnu and w.chance(0.25)
    result = Value(f"{value}.astype({spell(dtype)}{', saturate=True' * saturate})", dtype, value.shape)
    result = w.cast(result, w.dtype()) if dtype in STORAGE_ONLY else result
    w.bind(result.text, result.dtype, result.shape)


def counters(w):
    shape = w.shape()
    terms = [f"{spread(positions(axis), k, len(shape))} * {w.pick([1, 2, 8, 37, -3])}" for k, axis in enumerate(shape)]
    if terms:
        text = " + ".join([*terms, *(loop.name for loop in w.loops if not loop.length), w.weak(int32)])
        text = f"({text}).astype(tc.int32)"
        if w.chance(0.4):
            w.bind(f"tc.random({w.scalar(w.random.randrange(99))}, {text})", float32, shape)
        else:
            w.bind(expression(w, shape, int32, 2, text), int32, shape)


def call(w):
    kind = w.pick(["blend", "choose", "digits", "inline"])
    a = w.value(is_real) if kind in ("blend", "choose") else w.cast(w.value(), int32)
    if kind == "blend":
        w.bind(f"blend({a}, {same_shape(w, a)})[{w.pick('01')}]", a.dtype, a.shape)
    elif kind == "choose":
        w.bind(f"choose({condition(w)}, {a}, {w.operand(a.shape, a.dtype)})", a.dtype, a.shape)
    elif kind == "digits":
        w.bind(f"{a} + digits({w.operand((), int32)})", int32, a.shape)
    else:
        templates = {"cuda": "({0} ^ ({1} & 5))", "c": "({0} ^ ({1} & 5))"}
        operands = f"{a}, {w.operand(a.shape, int32)}"
        w.bind(f"tc.inline({templates}, {operands}, dtype=tc.int32, fallback=lambda p, q: p ^ (q & 5))", int32, a.shape)


def same_shape(w, like):
    return w.cast(w.value(shape=like.shape), like.dtype)


# Memory


def load(w):
    value = w.load(w.shape(), w.pick([w.dtype(), w.dtype(), w.dtype(), w.pick(dtypes.ALL)]))
    value = w.cast(value, w.dtype()) if value.dtype in STORAGE_ONLY else value
    w.bind(value.text, value.dtype, value.shape)


def computed_index(w, axis):
    """Distinct positions along an axis, of which some may be out of range."""
    if w.chance(0.3) and not (isinstance(axis, Loop) and axis.overruns):
        return w.input([extent(axis)], w.pick([int32, dtypes.int64]), "distinct") + f"[{whole_index(axis)}]"
    shift = w.pick([1, -1, 2, 4, 16, -16, w.pick(w.sizes)])
    forms = ["{0} + {1}", "{0} + {1}", "{0} - {1}", "{0} * 2", "{2} - 1 - {0}"]
    return w.pick(forms).format(positions(axis), shift, extent(axis))


def gather(w):
    shape, dtype = w.shape(), w.dtype()
    if w.chance(0.4):
        indices = [
            w.pick([whole_index(axis), computed_index(w, axis), f"{positions(axis)} // {w.pick([2, 3, 8])}"])
            for axis in shape
        ]
        w.bind(w.input([extent(axis) for axis in shape], dtype) + subscript(indices), dtype, shape)
        return
    if shape and w.chance(0.4):
        indices, _ = pointwise(w, list(shape), 0.4)
        name = w.input([extent(axis) for axis in shape], dtype)
        w.bind(f"tc.load({name}, {indices}, fill={w.weak(dtype)}{mask(w, shape)}{hint(w)})", dtype, shape)
        return
    index = w.value(is_integer)
    if w.chance(0.3):
        table = w.name("table")
        w.host.append(f"{table} = tc.constant({w.data([7], dtype)})")
        w.bind(f"{table}[{index}]", dtype, index.shape)
    elif is_modest(longer := (*index.shape, w.pick(w.widths))) and w.chance(0.4):
        w.bind(f"{w.input([7, longer[-1]], dtype)}[{index}, :]", dtype, longer)
    else:
        table, other = w.input([7, w.pick(w.sizes)], dtype), w.operand(index.shape, w.dtype(is_integer))
        w.bind(f"tc.load({table}, ({index}, {other}), fill={w.weak(dtype)}{hint(w)})", dtype, index.shape)


def mask(w, shape):
    return f", where={comparison(w, shape)}" if w.chance(0.5) else ""


def hint(w):
    return w.pick(["", "", "", ", hint='nontemporal'", ", hint='volatile'"])


def pointwise(w, axes, shifted):
    """Indices that broadcast to the tile axes among `axes`, and reach no element twice."""
    scalars = [axis for axis in axes if isinstance(axis, Loop) and not axis.length]
    rest = axes[len(scalars) :]
    along = [computed_index(w, axis) if w.chance(shifted) else positions(axis) for axis in rest]
    return listed([*scalars, *(spread(text, k, len(rest)) for k, text in enumerate(along))]), tuple(rest)


def scatter(w):
    value = w.value()
    dtype = w.pick([value.dtype] * 5 + [w.pick(dtypes.FOUR_BIT)] * is_ordered(value.dtype))
    with w.owned(value) as axes:
        indices, shape = pointwise(w, axes, 0.5)
        name = w.output([extent(axis) for axis in axes], dtype)
        w.line(f"tc.store({name}, {indices}, {value}{mask(w, shape)}{hint(w)})")


def read_back(w):
    """Stores a tile and loads it again, turned around along a whole axis."""
    shape = tuple(loop for loop in w.loops if loop.length)
    shape += (w.pick(w.widths),) * w.chance(0.6)
    if is_modest(shape):
        value = w.value(shape=shape)
        with w.owned(value) as axes:
            name = w.output([extent(axis) for axis in axes], value.dtype)
            w.line(f"{name}{subscript([whole_index(axis) for axis in axes])} = {value}")
        turned = [axis if isinstance(axis, Loop) else f"{axis - 1} - tc.arange({axis})" for axis in axes]
        w.bind(name + subscript(turned), value.dtype, shape)


def in_place(w):
    shape = tuple(loop for loop in w.loops if loop.length)
    if is_modest(shape):
        value = w.value(is_real, shape=shape)
        with w.owned(value) as axes:
            place = w.output([extent(axis) for axis in axes], value.dtype) + subscript(list(map(whole_index, axes)))
            old = w.bind(place, value.dtype, shape)
            w.line(f"{place} {w.pick('+-')}= {value}")
        w.bind(f"{w.use(old)} + {place}", value.dtype, shape)


def atomic(w):
    value, kind = w.value(lambda dtype: is_integer(dtype) or is_wide_float(dtype)), w.pick(["add", "max", "min", "cas"])
    if is_integer(value.dtype) and w.chance(0.3):
        kind = w.pick(["and", "or"])
    with w.owned(value) as axes:
        indices, shape = pointwise(w, axes, 0.3)
        if kind == "cas" or w.chance(0.3):
            dtype = w.dtype(is_integer)
            operands = f"{w.operand(shape, dtype)}, {value}" if kind == "cas" else value
            target, old = (w.output([extent(axis) for axis in axes], dtype) for _ in range(2))
            found = f"tc.atomic_{kind}({target}, {indices}, {operands})"
            w.line(f"{old}{subscript([whole_index(axis) for axis in axes])} = {found}")
            return
        dtype = value.dtype
        if kind == "add" and is_float(dtype):
            # Sums of small whole numbers are exact in any order.
            dtype, value = w.pick([float32, dtypes.float64]), f"{value}.astype(tc.int8) % 8"
        terms = [spread(positions(axis), k, len(shape)) for k, axis in enumerate(shape)]
        bins = " + ".join([*terms, f"{w.operand(shape, int32)} % 100"])
        w.line(f"tc.atomic_{kind}({w.output([11], dtype)}, (({bins}) % 13 - 1,), {value}{mask(w, shape)})")


# Across a tile


def fixed_axes(shape):
    return [k for k, axis in enumerate(shape) if not isinstance(axis, Loop) or axis.pinned]


def along_an_axis(w, test, axes=fixed_axes):
    value = w.value(test, axes)
    return (value, w.pick(axes(value.shape))) if value else (None, None)


def narrowed(name):
    """Positions have the index width, which depends on the call."""
    return ".astype(tc.int32)" * name.startswith("arg")


def sum_dtype(dtype):
    return int32 if not is_float(dtype) and dtype.itemsize < 4 else dtype


def reduction(w):
    value, axis = along_an_axis(w, is_ordered)
    if value:
        results = {"sum": sum_dtype(value.dtype), "any": bool_, "all": bool_}
        if value.dtype != bool_:
            results |= {"max": value.dtype, "min": value.dtype, "argmax": int32, "argmin": int32}
        if is_integer(value.dtype) and value.dtype.itemsize >= 4:
            results["prod"] = value.dtype
        if is_wide_float(value.dtype):
            results["mean"] = value.dtype
        name, keep = w.pick(["sum", *results]), w.chance(0.4)
        text = f"tc.{name}({value}, axis={axis}{', keepdims=True' * keep}){narrowed(name)}"
        if keep and results[name] == value.dtype != bool_:
            w.bind(f"{value} - {text}", value.dtype, value.shape)
        else:
            w.bind(text, results[name], value.shape[:axis] + (1,) * keep + value.shape[axis + 1 :])


def branch_on_a_tile(w):
    if value := w.value(is_integer, lambda shape: shape and len(fixed_axes(shape)) == len(shape)):
        result = w.bind(f"tc.{w.pick(['max', 'min'])}({value})", value.dtype, ())
        targets = variables(w)
        with w.block(f"if {w.use(result)} % 3 != 1:"):
            assign(w, targets)
        observed(w, targets)


def ordering(w):
    name = w.pick(["cumulative_sum", "cumulative_sum", "sort", "argsort"])
    value, axis = along_an_axis(w, is_real)
    if value:
        dtype = {"cumulative_sum": sum_dtype(value.dtype), "sort": value.dtype, "argsort": int32}[name]
        if name == "cumulative_sum" and is_integer(dtype) and dtype == value.dtype and w.chance(0.4):
            name = "cumulative_prod"
        text = f"tc.{name}({value}, axis={axis}){narrowed(name)}"
        if name == "argsort" and w.chance(0.5):
            other = w.value(shape=value.shape)
            text, dtype = f"tc.take_along_axis({other}, {text}, axis={axis})", other.dtype
        w.bind(text, dtype, value.shape)


def users_fold(w):
    name, (value, axis) = w.pick(["reduce", "scan"]), along_an_axis(w, is_integer)
    if value:
        if w.chance(0.5):
            text = f"tc.{name}(compose, ({same_shape(w, value)} | 1, {value}), {axis}, (1, 0))[1]"
        else:
            text = f"tc.{name}({w.pick(['latest', 'lambda p, q: p ^ q'])}, {value}, {axis}, 0)"
        w.bind(text, value.dtype, value.shape if name == "scan" else value.shape[:axis] + value.shape[axis + 1 :])


def reshaping(w):
    value, k = along_an_axis(w, lambda _: True, lambda shape: [k for k, n in enumerate(shape) if isinstance(n, int)])
    if not value:
        return
    before, size, after = value.shape[:k], value.shape[k], value.shape[k + 1 :]
    start, stop = sorted(w.random.sample(range(size + 1), 2))
    step, factor = w.pick([1, 1, 2, 3]), w.pick([n for n in range(1, size + 1) if size % n == 0])
    leading, other = [":"] * k, same_shape(w, value) if w.chance(0.5) else value

    def reshaped(*middle, rest=after):
        sizes = [f"{value}.shape[{n}]" for n in range(k)] + [*middle]
        sizes += [f"{value}.shape[{n}]" for n in range(len(value.shape) - len(rest), len(value.shape))]
        return f"{value}.reshape({', '.join(map(str, sizes))})", (*before, *middle, *rest)

    part = f"{value}{subscript([*leading, f'{start}:{stop}:{step}'])}"
    count = len(range(start, stop, step))
    forms = [
        (part, (*before, count, *after)),
        (f"{value}{subscript([*leading, '::-1'])}", value.shape),
        (f"tc.flip({value}, axis={k})", value.shape),
        (f"{value}{subscript([*leading, start])}", (*before, *after)),
        (f"tc.concat([{other}, {part}], axis={k})", (*before, size + count, *after)),
        (f"tc.stack([{value}, {other}], axis={k + 1})", (*before, size, 2, *after)),
        reshaped(factor, size // factor),
    ]
    if after and isinstance(after[0], int):
        forms += [reshaped(size * after[0], rest=after[1:])] * 2
    text, shape = w.pick(form for form in forms if is_modest(form[1]) or form[1] == value.shape or form[0] == part)
    w.bind(text, value.dtype, shape)


def transpose(w):
    if value := w.value(fits=lambda shape: len(shape) > 1):
        order = tuple(w.random.sample(range(len(value.shape)), len(value.shape)))
        w.bind(f"tc.permute_dims({value}, {order})", value.dtype, [value.shape[k] for k in order])


DOT_TYPES = [
    *[(each, each, float32) for each in (dtypes.float16, dtypes.bfloat16) * 3 + (float32,) * 2],
    (dtypes.float16, dtypes.bfloat16, float32),
    (dtypes.float8_e4m3fn, dtypes.float8_e5m2, float32),
    (dtypes.float8_e4m3fn, dtypes.float8_e4m3fn, float32),
    (dtypes.int8, dtypes.int8, int32),
    (dtypes.uint8, dtypes.int8, int32),
    (dtypes.float64,) * 3,
    (dtypes.complex64,) * 3,
]


def matrix_axes(w):
    axes = [loop for loop in w.loops if loop.length][-2:]
    axes += w.random.sample(w.widths, 2 - len(axes))
    return tuple(axes) if w.chance(0.7) else w.pick([(axes[1], axes[0]), (axes[0], w.pick(w.widths))])


def matrix(w, shape, dtype):
    if w.chance(0.15 if w.is_aligned else 0.4):
        return w.cast(w.value(shape=shape), dtype).text
    style = w.pick(["small", "small", "noise"])
    return w.load(shape, dtype, style).text if w.chance(0.6) else f"{w.load(shape[::-1], dtype, style)}.T"


def precision(w, dtype):
    return f", precision={w.pick(['tf32', 'bf16', 'fast'])!r}" if dtype == float32 and w.chance(0.4) else ""


def dot(w):
    (rows, columns), (left, right, dtype) = matrix_axes(w), w.pick(DOT_TYPES)
    if w.chance(0.12):
        blocks, scale = w.pick([1, 2]), dtypes.float8_e8m0fnu
        left, right = (w.pick([dtypes.float8_e4m3fn, dtypes.float8_e5m2, dtypes.float4_e2m1fn]) for _ in range(2))
        forms = [((rows, 32 * blocks), left), ((rows, blocks), scale)]
        forms += [((32 * blocks, columns), right), ((blocks, columns), scale)]
        w.bind(f"tc.dot_scaled{listed([w.load(*form, 'small') for form in forms])}", float32, (rows, columns))
        return
    depth = w.pick([*w.widths, 16, 32, 40])
    a, b = matrix(w, (rows, depth), left), matrix(w, (depth, columns), right)
    acc = w.cast(w.value(shape=(rows, columns)), dtype) if w.chance(0.3) else None
    option = precision(w, dtype)
    w.bind(f"tc.dot({a}, {b}, {acc}{option})" if acc or option else f"{a} @ {b}", dtype, (rows, columns))


# Control flow


def body(w, most=2):
    for _ in range(w.random.randint(0, most)):
        w.pick(STATEMENTS if w.depth < 4 and len(w.loops) < 3 else SIMPLE)(w)


def accumulator(w, start, dtype, shape):
    """A value that the loop's own body cannot read, since its partial results depend on the tile size."""
    value = w.bind(f"tc.full({listed(shape)}, {start}, {spell(dtype)})", dtype, shape)
    w.values.remove(value)
    return value


def dot_loop(w):
    (rows, columns), (left, right, dtype) = matrix_axes(w), w.pick(DOT_TYPES)
    total, loop = (
        accumulator(w, 0, dtype, (rows, columns)),
        w.loop([16, 32, 32, 64, 64, 48, 128 if w.is_aligned else 8]),
    )
    with w.block(f"for {loop} in tc.tiles({loop.size}):", loop):
        body(w, w.pick([0, 1]))
        a, b = matrix(w, (rows, loop), left), matrix(w, (loop, columns), right)
        option = precision(w, dtype)
        product = f"tc.dot({a}, {b}{option})" if option else f"{a} @ {b}"
        w.line(f"{total} += {product}" if w.chance(0.7) else f"{total} = tc.dot({a}, {b}, {total}{option})")
    w.values.append(total)


def chained_dots(w):
    """A masked product feeds a second one, as in attention. Only a pinned loop may rescale what it carries."""
    rows, dtype = matrix_axes(w)[0], w.pick([dtypes.float16, dtypes.bfloat16] * 2 + [float32])
    depth, width, loop = w.pick(w.widths), w.pick(w.widths), w.loop([16, 32, 64, 64, 128, 48], pinned=w.chance(0.4))
    if not all(map(is_modest, [(rows, depth), (rows, width), (rows, loop)])):
        return
    query = w.bind(w.load((rows, depth), dtype, "small").text, dtype, (rows, depth))
    total, top = accumulator(w, 0, float32, (rows, width)), accumulator(w, -99, float32, (rows,))
    relation, reach = w.pick([">=", ">=", ">", "<", None]), w.pick([0, 0, 0, 1, 20])
    # Where the mask hides every later position, the loop may as well end with the tile of rows.
    stops_early = isinstance(rows, Loop) and relation in (">=", ">") and not reach and not loop.pinned and w.chance(0.7)
    bounds = f"{rows}.stop" if stops_early else loop.size + f", size={loop.length}" * loop.pinned
    with w.block(f"for {loop} in tc.tiles({bounds}):", loop):
        score = f"{w.use(query)} @ {w.load((loop, depth), dtype, 'small')}.T"
        if relation:
            score = f"tc.where({positions(rows)}[:, None] + {reach} {relation} {loop}.index[None, :], {score}, -99)"
        score = w.use(w.bind(score, float32, (rows, loop)))
        w.line(f"{top} = tc.maximum({top}, tc.max({score}, axis=1))")
        weight = f"tc.minimum(tc.maximum({score}, 0), 3).astype({spell(dtype)})"
        product = f"{weight} @ {w.load((loop, width), dtype, 'small')}"
        if loop.pinned:
            w.line(f"{total} = {total} * tc.where({top} > 9, 0.5, -1.0)[:, None] + {product}")
        else:
            w.line(f"{total} += {product}")
    w.values += [top, total]


def reduction_loop(w):
    loop, name = w.loop(LENGTHS, overruns=w.chance(0.15)), w.pick(["sum", "sum", "max", "min"])
    shape = w.shape()
    while not is_modest((*shape, loop)):
        shape = shape[1:]
    dtype = w.dtype(lambda each: is_real(each) and (name != "sum" or each.itemsize >= 4))
    total, axis = accumulator(w, 0, dtype, shape), w.pick([len(shape), w.random.randint(0, len(shape))])
    computed = [f"1, {loop.size}", f"{loop.size} - 2"]
    if w.chance(0.2):
        computed = [f"{w.operand((), int32)} % 7, {loop.size} - {w.operand((), int32)} % 7"] * 20
    bounds = f"{loop.size} + 3" if loop.overruns else w.pick([loop.size] * 4 + computed)
    with w.block(f"for {loop} in tc.tiles({bounds}):", loop):
        body(w)
        part = w.cast(w.value(shape=(*shape[:axis], loop, *shape[axis:])), dtype)
        folded = f"tc.{name}({expression(w, part.shape, dtype, w.pick([0, 1]), part.text)}, axis={axis})"
        w.line(f"{total} += {folded}" if name == "sum" else f"{total} = tc.{name}imum({total}, {folded})")
    w.values.append(total)


def condition(w):
    simple = [comparison(w, ()) for _ in range(w.pick([1, 1, 2]))]
    simple += [f"{loop} % 3 != 1" for loop in w.loops if not loop.length and w.chance(0.5)]
    return w.pick(["", "", "not "]) + w.pick([" and ", " or "]).join(simple)


def variables(w):
    """Copies of live values for a loop or a branch to assign."""
    values = [w.value() for _ in range(w.pick([1, 1, 2]))]
    return [w.bind(value.text, value.dtype, value.shape) for value in values]


def assign(w, targets):
    body(w)
    sources = [w.pick([each, same_shape(w, each)]) if w.chance(0.3) else each for each in targets]
    texts = [expression(w, each.shape, each.dtype, 2, each.text) for each in sources]
    w.line(f"{', '.join(map(str, targets))} = {', '.join(texts)}")


def observed(w, targets):
    """Their values after the block count as unused again."""
    w.used -= {each.text for each in targets}


def branch(w):
    targets = variables(w)
    conditions = [condition(w), condition(w) if w.chance(0.2) else None]
    headers = [f"if {conditions[0]}:"] + [f"elif {conditions[1]}:"] * bool(conditions[1]) + ["else:"] * w.chance(0.5)
    for header in headers:
        with w.block(header):
            assign(w, targets)
    observed(w, targets)


def scalar_loop(w):
    targets, counter = variables(w), w.name("step")
    small = w.pick(["{} % 4", "{} % 3", "({} & 3)", "({} % 2 | 2)", "(3 if {} > 0 else 1)", "min(abs({} % 5), 3)"])
    count = w.pick([str(w.pick([0, 1, 2, 3])), small.format(w.pick(w.sizes)), small.format(w.operand((), int32))])
    kind = w.pick(["range", "range", "while", "tiles"])
    loops = [w.loop([4, 16, 24, 32], pinned=True)] if kind == "tiles" else []
    if kind == "while":
        w.line(f"{counter} = 0")
    header = {
        "range": f"for {counter} in range({w.pick(['{}', '1, {} + 2', '{}, -1, -2']).format(count)}):",
        "while": f"while {counter} < {count}:",
    }.get(kind) or f"for {loops[0]} in tc.tiles({loops[0].size}, size={loops[0].length}):"
    with w.block(header, *loops):
        if kind == "while":
            w.line(f"{counter} += 1")
        if not loops:
            w.bind(f"{w.operand((), int32)} + {counter}", int32, ())
        assign(w, targets)
        if w.chance(0.35):
            with w.block(f"if {condition(w)}:"):
                w.line(w.pick(["break", "break", "continue"]))
            assign(w, targets)
    observed(w, targets)


SIMPLE = [
    *[arithmetic, reduction, gather] * 2,
    *[load, mixed, elementary, conversion, counters, call, scatter, read_back, in_place, atomic],
    *[ordering, users_fold, reshaping, reshaping, transpose, dot],
    *[several_operands, complex_function, softmax, outside_call, printing],
]
STATEMENTS = [*SIMPLE, *[dot_loop, reduction_loop, scalar_loop] * 2, chained_dots, branch, branch_on_a_tile]
