"""The manifest, as a format that outlives a release."""

import enum
import json
import shutil
from pathlib import Path

import tilecast as tc

STORED = Path(__file__).with_name("stored.json")


class Mode(enum.IntEnum):
    UP = 1


@tc.kernel
def fill(x, out, factor, setting):
    y = tc.empty(x.shape, x.dtype)
    for i in tc.grid(x.shape[0]):
        y[i] = out[i] = x[i] * factor
    return y, out


def export(folder, setting=("b", None, True, 2, tc.float16), **options):
    fill.export(folder, tc.spec(64, tc.float32), tc.spec(64, tc.float32), 2.0, setting, **options)
    return json.loads((folder / "manifest.json").read_text())


def test_constants_are_json_values(tmp_path):
    plain = [None, True, "b", "None", [1, 2.5, [False]]]
    others = {"float16": tc.float16, "tanh": tc.tanh, "inf": tc.inf, "1j": 1j, "1": Mode.UP}
    found = export(tmp_path, (*plain[:-1], (1, 2.5, (False,)), *others.values()))["launchers"]["fill_f32_c"]
    assert json.dumps(found["constants"]) == json.dumps({"setting": plain + [{"text": text} for text in others]})


def test_a_manifest_from_the_first_release_is_added_to(tmp_path):
    shutil.copy(STORED, tmp_path / "manifest.json")
    stored, now = json.loads(STORED.read_text())["launchers"], export(tmp_path, name="later")["launchers"]
    assert now.keys() == {*stored, "later_c"} and all(now[name] == stored[name] for name in stored)
    assert "fill_f32_c" in (tmp_path / "CMakeLists.txt").read_text()


def test_fields_keep_their_meaning(tmp_path):
    """What follows from the compiler's choices may change. The rest needs a new `version`."""
    stored, now = json.loads(STORED.read_text()), export(tmp_path, targets=["c", "cuda:sm_80", "wgsl"])
    assert (now["format"], now["version"]) == (stored["format"], stored["version"])
    for name, before in stored["launchers"].items():
        after = now["launchers"][name]
        assert after.keys() >= before.keys()
        assert all(after[field] == before[field] for field in before.keys() - {"variants", "flags", "support"})
        assert after["variants"][0].keys() >= before["variants"][0].keys()
        assert after["variants"][0]["launches"][0].keys() >= before["variants"][0]["launches"][0].keys()
