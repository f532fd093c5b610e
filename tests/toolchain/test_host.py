import ctypes
import shutil

import pytest

from tilecast.errors import DeviceError
from tilecast.toolchain.host import compile_library, load_library, source_of

ANSWER = "#include <stdint.h>\nint32_t answer(void) { return VALUE; }\n"


@pytest.fixture(autouse=True, params=["", "gcc"])
def compiler(request, tmp_path, monkeypatch):
    if request.param and not shutil.which(request.param):
        pytest.skip("no system compiler")
    monkeypatch.setenv("TILECAST_CC", request.param)
    monkeypatch.setenv("TILECAST_CACHE", str(tmp_path / "a cache"))


def test_flags_decide_the_binary_and_the_source_lies_beside_it():
    for value in (1, 2):
        library = compile_library(ANSWER, [f"-DVALUE={value}"], name="an answer")
        assert ctypes.CDLL(str(library)).answer() == value
        assert source_of(library).read_text() == ANSWER


def test_cpp():
    source = 'template <int N> int twice() { return 2 * N; }\nextern "C" int answer() { return twice<21>(); }'
    assert ctypes.CDLL(str(compile_library(source, ["-O1"], name="twice", language="c++"))).answer() == 42


def test_libraries_by_path_and_by_name():
    first = compile_library(ANSWER, ["-DVALUE=27"], name="first")
    source = "int answer(void); double cbrt(double); int root(void) { return cbrt(answer()) + 0.5; }"
    assert load_library(source, ["-O2"], name="second", libraries=[str(first), "m"]).root() == 3
    with pytest.raises(DeviceError, match="'no_such_thing' cannot be found"):
        compile_library(source, [], name="second", libraries=["no_such_thing"])


def test_a_failure_has_the_compilers_message():
    with pytest.raises(DeviceError, match=r"(?s)broken\.c:2.*VALUE.*The source is in"):
        compile_library(ANSWER, [], name="broken")


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("TILECAST_CC", "no-such-compiler -O2")
    with pytest.raises(DeviceError, match="TILECAST_CC names 'no-such-compiler -O2'"):
        compile_library(ANSWER, [], name="answer")
