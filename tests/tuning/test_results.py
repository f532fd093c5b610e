import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import tilecast as tc
from tilecast.lowering.schedule import Schedule
from tilecast.tuning.results import Key, Record, keep, read

RECORD = Record(Schedule((("i", 64),), stages=3, swap_operands=False), 1.25)


def key(name):
    return Key(name, "cuda:sm_90a", "float16[8,8]", "0123")


def test_the_file_is_readable_and_reads_back(tmp_path):
    path = tmp_path / "new" / "tuning.json"
    keep(path, key("größe"), RECORD)
    contents = json.loads(path.read_text(encoding="utf-8"))
    assert contents["format"] == 1
    assert contents["results"][0]["schedule"] == {"tiles": {"i": 64}, "stages": 3, "swap_operands": False}
    assert read(path) == {key("größe"): RECORD}
    path.write_bytes(path.read_text(encoding="utf-8").replace("\n", "\r\n").encode("utf-8-sig"))
    assert read(path) == {key("größe"): RECORD}
    keep(path, key("größe"), None, RECORD)
    assert read(path) == {}


def test_every_schedule_reads_back(tmp_path):
    full = Schedule((("j", 8), ("i", 4)), "fma", 2, True, 4, 2, 1, True, "a", ("x", "y"), True)
    assert None not in vars(full).values()
    for schedule in (full, Schedule(), Schedule(images=(), assembly=False, argument_buffer=False)):
        keep(tmp_path / "t.json", key("a"), Record(schedule, 2.0))
        assert read(tmp_path / "t.json")[key("a")].schedule == schedule


def test_writers_at_once_lose_nothing(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: keep(tmp_path / "t.json", key(f"k{number}"), RECORD), range(40)))
    assert len(read(tmp_path / "t.json")) == 40


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "have format 2"),
        ('"format": 1', '"format": "1"', "damaged"),
        ('"results"', '<<<<<<< HEAD\n"results"', "damaged: .* line 3"),
        ('"target"', '"tagret"', "'target' is missing"),
        ('"i": 64', '"i": 0', "i cannot be 0"),
        ('"stages": 3', '"stages": "3"', "stages cannot be '3'"),
        ('"stages"', '"phases"', "phases"),
        pytest.param('"stages": 3', '"stages": ' + "[" * 100_000, "damaged", id="deep"),
        pytest.param('"speedup": ', '"speedup": 1' + "0" * 400 + ', "was": ', "damaged", id="huge"),
        ('"stages": 3', '"assembly": 1', "assembly cannot be 1"),
        ('"stages": 3', '"images": "x"', "images cannot be 'x'"),
        ('"stages": 3', '"images": [1]', "images cannot be 1"),
    ],
)
def test_a_damaged_or_newer_file_is_an_error_and_stays(tmp_path, old, new, message):
    path = tmp_path / "t.json"
    keep(path, key("a"), RECORD)
    path.write_text(text := path.read_text().replace(old, new))
    with pytest.raises(tc.ArgumentError, match=message):
        keep(path, key("b"), RECORD)
    assert path.read_text() == text


def test_a_search_replaces_only_what_is_slower_or_what_it_started_from(tmp_path):
    path = tmp_path / "t.json"
    stale, rival, ours = (
        Record(Schedule(stages=stages), speedup) for stages, speedup in ((2, 9.0), (3, 3.0), (4, 1.1))
    )
    keep(path, key("a"), stale)
    keep(path, key("a"), rival, stale)
    keep(path, key("a"), ours, stale)
    keep(path, key("a"), None, stale)
    assert read(path) == {key("a"): rival}
