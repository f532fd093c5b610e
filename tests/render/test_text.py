import re

import pytest

import tilecast as tc
from tilecast.render.expressions import Expression, assignment, binary
from tilecast.render.library import Library
from tilecast.render.names import Names, comment, identifier, string_literal
from tilecast.render.wrapping import wrapped


@pytest.mark.parametrize(
    ("name", "expected"),
    [("größe", "grosse"), ("λ", "lamda"), ("__x__", "x"), ("NULL", "null"), ("_1", "v1"), ("size_t", "size_t_")],
)
def test_identifiers(name, expected):
    assert identifier(name) == expected


def test_names_never_hide_one_another():
    names = Names({"helper"})
    with names.scope():
        assert [names.local(each) for each in ("float", "helper", "x", "x")] == ["float2", "helper2", "x", "x2"]
        with names.scope():
            assert names.local("x") == "x3"
    assert (names.local("x"), names.outer("exp")) == ("x", "exp_")


def test_text_stays_text():
    assert comment("a\nb */ ??/ \\ ") == "// a b */ ?? /"
    assert string_literal('"%\\\né?') == r'"\042%\134\n\303\251\077"'


def test_brackets_keep_the_meaning():
    a, b = Expression("a"), Expression("b")
    difference, both = binary("subtract", a, b), binary("logical_and", a, b)
    assert binary("subtract", difference, difference).text == "a - b - (a - b)"
    assert binary("shift_left", difference, b).text == "(a - b) << b"
    assert binary("logical_or", both, b).text == "(a && b) || b"


def test_only_the_helpers_in_use_are_emitted():
    text = Library(("cuda.cuh",)).needed_by("copy_async(a, b, 16); // commit_copies")
    assert "shared_address(const void" in text and "typedef unsigned u32;" in text
    assert "commit_copies" not in text and "bf16" not in text


@tc.kernel
def row_maximum(x, counts):
    y = tc.empty(x.shape[:1], x.dtype)
    for i in tc.grid(x.shape[0]):
        y[i] = tc.max(tc.where(x[i, :] > 0, x[i, :], -tc.inf), axis=1)
    for p in tc.grid(tc.each(len(counts))):
        value, steps = counts[p], 0
        while value < 100:
            value = 3 * value + 1
            steps ^= value
        counts[p] = steps
    return y


@pytest.mark.parametrize("target", ["c", "cuda:sm_80", "opencl"])
def test_statements_read_as_a_person_writes_them(target):
    text = row_maximum.source(target, tc.spec((64, 64), tc.float32), tc.spec(64, tc.int32))
    assert "MINUS_INFINITY_F32" in text and text.count("0xff800000") == 1
    assert re.search(r"steps\d* \^= value", text)
    assert re.search(r"\(int\)\(\(u32\)value\d* \* 3 \+ 1\)", text)
    assert not re.search(r"\w \w+\[1\];|\(0 < ", text)


def test_only_an_update_of_the_place_itself_is_compound():
    a, b = Expression("a"), Expression("b")
    assert assignment(a, binary("subtract", a, binary("subtract", b, a))).text == "a -= b - a"
    assert assignment(a, binary("subtract", binary("subtract", a, b), b)).text == "a = a - b - b"
    assert assignment(a, binary("subtract", b, a)).text == "a = b - a"


def test_long_statements_break_between_their_outermost_parts():
    term = "weigh(" + "x" * 40 + ", y <= z)"
    assert wrapped(f"  sum({term}, {term}, {term});") == [f"  sum({term}, {term},", f"      {term});"]
    for whole in (f'  printf("{term}, {term}, {term}");', f"  // {term}, {term}, {term}", "  " + "x" * 130 + " <= y;"):
        assert wrapped(whole) == [whole]
