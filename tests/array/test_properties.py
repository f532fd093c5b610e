"""Seeded random programs of views, arithmetic and assignments, on NumPy and here. Wrapping integers keep them exact."""

import itertools
import random

import numpy as np
import pytest

import tilecast.array as xp
from tilecast.array.strided import compose, dense, strided

SHAPES = [(12,), (4, 6), (6, 6), (2, 3, 4), (1, 6), (), (3, 0), (2, 35)]
STEPS = [*["view", "map", "set"] * 2, "turn", "reshape", "map", "pair", "fold", "row", "dot", "scan", "join", "pick"]
STEPS += ["sort", "add", "scatter"]


def basic_key(rng, shape):
    def item(size):
        if size and rng.random() < 0.25:
            return rng.randrange(-size, size)
        bounds = (rng.choice([None, None, rng.randint(-size - 1, size + 1)]) for _ in range(2))
        return slice(*bounds, rng.choice([None, None, 2, -1]))

    key = [item(size) for size in shape[: rng.randint(0, len(shape))]]
    if rng.random() < 0.2:
        key.insert(rng.randint(0, len(key)), None)
    return (*key, ...)


def reshaped(rng, x):
    first = rng.choice([k for k in range(1, x.size + 1) if x.size % k == 0] or [1])
    return rng.choice([(x.size,), (first, x.size // first), (x.size // first, 1, first)])


def fitted(space, y, shape):
    """Some of the elements of `y`, in a shape."""
    count, flat = int(np.prod(shape)), space.reshape(y, (-1,))
    if y.shape == shape or not y.size:
        return y if y.size else space.zeros(shape, dtype=y.dtype)
    return space.reshape(space.tile(flat, (-(-count // y.size),))[:count], shape)


def step(space, rng, x, y, number):
    """A new array, or None after an assignment. It draws the same numbers in either namespace."""
    axis = rng.randrange(x.ndim) if x.ndim else None
    axes = tuple(k for k in range(x.ndim) if rng.random() < 0.6)
    match rng.choice(STEPS):
        case "view":
            return x[basic_key(rng, x.shape)]
        case "turn":
            return space.permute_dims(x, tuple(rng.sample(range(x.ndim), x.ndim)))
        case "reshape":
            return space.reshape(x + 0, reshaped(rng, x))
        case "map":
            return rng.choice([lambda: x * 3 + number, lambda: x // 3, lambda: space.where(x > 2, -x, x % 5)])()
        case "pair":
            return x - fitted(space, y, tuple(rng.choice([size, size, 1]) for size in x.shape)[rng.randint(0, 1) :])
        case "fold":
            return space.sum(x, axis=axes, dtype=x.dtype, keepdims=rng.random() < 0.5)
        case "row" if x.size:
            shifted = x - space.max(x, axis=axis, keepdims=True)
            return shifted * space.sum(shifted, axis=axis, dtype=x.dtype, keepdims=True)
        case "dot" if x.ndim:
            return x @ fitted(space, y, (x.shape[-1], rng.choice([1, 3, 6]))) + number
        case "scan" if x.ndim:
            return space.cumulative_sum(x, axis=axis, dtype=x.dtype)
        case "join" if x.ndim:
            return space.concat([x, fitted(space, y, x.shape)], axis=axis)
        case "pick" if x.ndim and x.size:
            return x[(slice(None),) * axis + (fitted(space, y, (2, 3)) % x.shape[axis] - x.shape[axis],)]
        case "sort" if x.ndim and x.size:
            return rng.choice(
                [lambda: space.sort(x, axis=axis), lambda: space.astype(space.argmin(x, axis=axis), x.dtype)]
            )()
        case "set":
            key = basic_key(rng, x.shape)
            value = rng.choice([lambda: number, lambda: fitted(space, y, x[key].shape)])()
            x[key] = value.copy() if isinstance(value, np.ndarray) else value
        case "add":
            x += rng.choice([lambda: 1, lambda: space.flip(x), lambda: fitted(space, y, x.shape)])()
        case "scatter" if x.ndim and x.size:
            x[space.arange(x.shape[0] - 1, -1, -2)] = number
            x[x < 0] = 7
    return None


def program(space, seed, number, arrays, read=lambda array: None):
    rng, pool = random.Random(seed), list(arrays)
    for _ in range(14):
        made = step(space, rng, rng.choice(pool[-3:] + pool), rng.choice(pool), number)
        if made is not None and made.size < 2000:
            pool.append(space.asarray(made))
        if rng.random() < 0.1:
            read(rng.choice(pool))
        if rng.random() < 0.4 and len(pool) > 3:
            del pool[rng.randrange(len(pool) - 1)]
    return pool


class OnDevice:
    """The namespace, making its arrays on one device."""

    def __init__(self, device):
        self.device = device

    def __getattr__(self, name):
        function = getattr(xp, name)
        return (lambda *x, **y: function(*x, **y, device=self.device)) if name in ("zeros", "arange") else function


def compare(seed, device):
    data = np.random.default_rng(seed)
    expected = [data.integers(-9, 10, SHAPES[k]).astype(np.int32) for k in data.integers(len(SHAPES), size=3)]
    expected, space = list(map(np.asarray, expected)), OnDevice(device)
    given = [xp.asarray(each, device=device) for each in expected]
    eager = lambda number, arrays: program(space, seed, number, arrays, np.asarray)  # noqa: E731
    jitted = xp.jit(lambda number, arrays: program(space, seed, number, arrays))
    for number in (2, -5) if seed % 2 else (3,):
        with np.errstate(over="ignore"):
            wanted = program(np, seed, number, expected)
        found = (jitted if seed % 2 else eager)(number, given)
        for ours, theirs in zip([*found, *given][::-1], [*wanted, *expected][::-1], strict=True):
            np.testing.assert_array_equal(np.asarray(ours), theirs, f"seed {seed}", strict=True)


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_on_the_interpreter(seed):
    compare(seed, "interpreter")


@pytest.mark.sample
@pytest.mark.parametrize("seed", range(100, 102))
def test_random_programs(seed, device):
    compare(seed, device)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(200, 240))
def test_more_random_programs(seed, device):
    compare(seed, device)


RESHAPED = {
    "scan of a transpose": lambda space, x: space.cumulative_sum(space.reshape(x.T, (-1,)), dtype=x.dtype),
    "scan of repeats": lambda space, x: space.cumulative_sum(space.repeat(x, 2, axis=1), axis=1, dtype=x.dtype),
    "scan of a product": lambda space, x: space.cumulative_sum(space.reshape(x @ x.T, (-1,)), dtype=x.dtype),
    "mask of a transpose": lambda space, x: x.T[x.T > 0],
    "nonzero of every other row": lambda space, x: space.nonzero(x[::2] > 0)[1],
}


@pytest.mark.parametrize("name", RESHAPED)
def test_a_scan_keeps_its_axis_when_its_operand_is_reshaped(name):
    x = np.random.default_rng(0).integers(-9, 10, (5, 6)).astype(np.int32)
    found = RESHAPED[name](xp, xp.asarray(x, device="interpreter"))
    np.testing.assert_array_equal(np.asarray(found), RESHAPED[name](np, x), strict=True)


def test_an_assignment_between_joining_arrays_and_reading_the_result():
    x = xp.asarray([1, 2, 3, 4], device="interpreter")
    rolled = xp.roll(x, 1)
    x[1] = 9
    assert (rolled.tolist(), x.tolist()) == ([4, 1, 2, 3], [1, 9, 3, 4])


def test_composed_views_name_the_elements_that_numpy_does():
    def elements(layout):
        places = itertools.product(*map(range, layout.shape))
        return [layout.offset + int(np.dot(place, layout.strides)) for place in places]

    def view(rng, size):
        whole = np.arange(size)
        part = whole.reshape(reshaped(rng, whole))
        part = part.transpose(rng.sample(range(part.ndim), part.ndim))
        part = part[basic_key(rng, part.shape)]
        return (
            strided(part.shape, [each // 8 for each in part.strides], int(part.flat[0]))
            if part.size
            else dense((size,))
        )

    rng, composed = random.Random(0), 0
    for _ in range(2000):
        inner = view(rng, 36)
        outer = view(rng, inner.size)
        if both := compose(outer, inner):
            composed += 1
            assert elements(both) == np.array(elements(inner))[elements(outer)].tolist()
    assert 1000 < composed < 2000
