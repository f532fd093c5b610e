import json
import pickle
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tilecast as tc
from tilecast import dtypes
from tilecast.cli import main
from tilecast.cli.files import read_array, write_arrays

ROOT = Path(__file__).parents[2]
KERNELS = """
import numpy as np
import tilecast as tc

def halve(x):
    return x / 2

def broken(*arguments):
    return {}["key"]

@tc.kernel
def scale(x, factor=2.0, then=None, dtype=tc.float32):
    y = tc.empty(x.shape, dtype)
    for i, j in tc.grid(*x.shape):
        y[i, j] = x[i, j] * factor if then is None else then(x[i, j] * factor)
    return y

@tc.kernel
def negate(x):
    for i, j in tc.grid(*x.shape):
        x[i, j] = -x[i, j]

@tc.kernel
def shift(x, atol=1.0, down=False, count: "int | None" = None, *, rounds=0, budget=0, wide: bool = None):
    for i, j in tc.grid(*x.shape):
        x[i, j] += (-atol if down else atol) + rounds

def example_inputs():
    return (np.ones((1, 2), np.float32),)
"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("TILECAST_TUNING", "tuning.json")  # `tune -o` sets it
    Path("k.py").write_text(KERNELS)
    np.save("x.npy", X)


@pytest.fixture
def tilecast(capsys):
    def call(*words):
        with pytest.raises(SystemExit) as stop:
            main(list(words))
        return stop.value.code, capsys.readouterr().out

    return call


@pytest.fixture
def run(tilecast):
    def call(*words):
        code, printed = tilecast("run", *words, "--device", "interpreter", "--json")
        assert not code
        return json.loads(printed)["results"]

    return call


def test_arguments_of_each_kind(run):
    assert run("k.py:scale", "x.npy", "-1e1")[0]["values"] == (X * -10).tolist()
    assert run("k.py:scale", "then=halve", "x=x.npy", "dtype=bf16") == [
        {"name": "result", "dtype": "bfloat16", "shape": [2, 3], "values": X.tolist()}
    ]
    assert run("k.py:scale", "x.npy", "-1", "tilecast:abs")[0]["values"] == X.tolist()
    assert run("k.py:scale", "x.npy", "inf", "None")[0]["values"][0] == ["nan", "inf", "inf"]
    assert run("k.py:scale")[0]["values"] == [[2, 2]]


def test_random_arguments_are_seeded_and_differ(run):
    first = run("tilecast.kernels:matmul", "float16[3, 3]", "f16[3,3]")
    assert first == run("tilecast.kernels:matmul", "float16[3,3]", "float16[3,3]")
    one = np.array(run("k.py:scale", "float16[3,3]", "1")[0]["values"])
    assert not np.allclose(one @ one, first[0]["values"], atol=0.1)


def test_a_written_argument_is_an_output_and_its_file_stays(run):
    assert run("k.py:negate", "x.npy") == [{"name": "x", "dtype": "float32", "shape": [2, 3], "values": (-X).tolist()}]
    np.testing.assert_array_equal(np.load("x.npy"), X)


@pytest.mark.parametrize("name", ["my data.npy", "a=b.npy", "12:30.npy", "größe[1].NPY", "-x.npy", "float32[2,3]"])
def test_odd_paths(run, name):
    Path("x.npy").rename(name)
    Path("k.py").rename("my: random.py")
    assert run("my: random.py:scale", f"./{name}" if name[0] == "-" else name)[0]["values"] == (2 * X).tolist()


def test_a_file_saved_on_windows(run):
    Path("k.py").write_bytes(KERNELS.replace("\n", "\r\n").encode("utf-8-sig"))
    assert run("k.py:scale", "x.npy")[0]["values"] == (2 * X).tolist()


@pytest.mark.parametrize("saved", [np.asfortranarray(X), X.astype(">f4"), X.astype(">i2"), X.astype(tc.bfloat16)])
def test_npy_as_people_save_it(run, saved):
    np.save("x.npy", saved)
    np.savez_compressed("x.npz", **{"a:b": saved, "other": saved + 1})
    assert run("k.py:scale", "x.npy")[0]["values"] == run("k.py:scale", "x.npz:a:b")[0]["values"] == (2 * X).tolist()


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_dtype_is_read_and_written(dtype):
    array = np.array([[1, 2], [4, 1]]).astype(dtype).T
    np.save("x.npy", array)
    np.savez("x.npz", w=array)
    for found in read_array(Path("x.npy"), dtype.name), read_array(Path("x.npz"), f"w:{dtype}"):
        assert found.dtype == dtype and found.tobytes() == array.tobytes()
    for name in ["y.npy", "y.npz", *["y.safetensors"] * (dtype != tc.complex128)]:
        write_arrays(Path(name), {"file": array})
        found = read_array(Path(name), None)
        assert found.tolist() == array.tolist()
    assert found.dtype == dtype or dtype in dtypes.FOUR_BIT


def test_packed_floats_in_safetensors():
    header = json.dumps({"w": {"dtype": "F4", "shape": [1, 4], "data_offsets": [0, 2]}}).encode()
    Path("w.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes([0x21, 0xF7]))
    assert read_array(Path("w.safetensors"), "w").tolist() == [[0.5, 1, 6, -6]]


def test_results_chain_through_files(tilecast):
    weights = {"norm.weight": np.full(3, 2, tc.bfloat16), "embed.weight": X.astype(tc.bfloat16)}
    safetensors.numpy.save_file(weights, "model.safetensors")
    words = "model.safetensors:embed.weight", "model.safetensors:norm.weight", "eps=0"
    assert not tilecast("run", "tilecast.kernels:rms_norm", *words, "-o", "y.safetensors")[0]
    code, printed = tilecast("run", "k.py:scale", "y.safetensors", "0.5", "dtype=bfloat16", "-o", "z.npy")
    assert not code and "written to z.npy as float32" in printed
    np.testing.assert_allclose(np.load("z.npy"), X / np.sqrt((X * X).mean(1, keepdims=True)), rtol=2**-8)


def test_source_check_benchmark_and_targets(tilecast):
    assert "__global__" in tilecast("source", "k.py:scale", "--target", "cuda:sm_80")[1]
    code, printed = tilecast(
        "check", "k.py:negate", "--target", "interpreter", "--reference", "numpy:negative", "--json"
    )
    assert not code and json.loads(printed)["targets"][0]["status"] == "ran"
    code, printed = tilecast("check", "k.py:negate", "--target", "interpreter", "--reference", "halve")
    assert code == 1 and "x[0, 0] is -1.0, not 0.5" in printed
    printed = tilecast("benchmark", "k.py:scale", "--device", "interpreter", "--rounds", "3", "--json")[1]
    assert len(json.loads(printed)["samples"]) == 3
    listed = {each["name"]: each["runs_on"] for each in json.loads(tilecast("targets", "--json")[1])["targets"]}
    assert listed["c:native"] == "cpu" and listed["cuda:sm_80"] in ("cuda", "cuda:0", "sim:cuda:sm_80")
    devices = json.loads(tilecast("targets", "--json")[1])["devices"]
    assert all(each["available"] or each["hint"] for each in devices)
    assert "+f16 +subgroups" in tilecast("targets")[1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run missing.py", "there is no file missing.py"),
        ("run k.py", "from: scale, negate"),
        ("run k.py:halve", "is not a kernel"),
        ("run k.py:scael", "are: scale, negate"),
        ("run no_such_module:f", "No module named 'no_such_module'"),
        ("run syntax.py", "syntax.py:1"),
        ("run raises.py", "raises.py:2    1 / 0"),
        ("run tilecast.kernels:matmul", "define example_inputs()"),
        ("run tilecast.kernels:matmul x.npy x.npy", "a has 3 columns but b has 2 rows"),
        ("run k.py:scale y.npy", "there is no file y.npy"),
        ("run k.py:scale x.npy factr=2", "unexpected keyword argument 'factr'"),
        ("run k.py:scale x.npy --devcie cpu", "there is no option --devcie"),
        ("run k.py:scale x.npy 1,5", "cannot tell what the argument '1,5' is"),
        ("run k.py:scale float17[2,2]", "not a supported dtype"),
        ("run k.py:scale float16[2,-2]", "whole numbers"),
        ("run k.py:scale float32[99999999,99999999]", "cannot make"),
        ("run k.py:scale objects.npy", "pickled objects"),
        ("run k.py:scale torch.pt", "is a pickle"),
        ("run k.py:scale plain.pkl", "is a pickle"),
        ("run k.py:scale short.npy", "damaged or cut short"),
        ("run k.py:scale fp8.npy", "fp8.npy:float8_e4m3fn"),
        ("run k.py:scale x.npy:float16", "converts nothing"),
        ("run k.py:scale two.safetensors", "holds 2 arrays"),
        ("run k.py:scale two.safetensors:wieght", "The nearest are: weight"),
        ("run k.py:scale x.npy -o y.csv", "cannot tell the format"),
        ("run k.py:scale x.npy -o no/y.npy", "there is no folder no"),
        ("run k.py:scale x.npy --device gpu", "no device named 'gpu'"),
        ("run k.py:shift x.npy down=no", "`down` cannot be 'no'"),
        ("run k.py:shift x.npy 1 0", "`down` cannot be 0"),
        ("run k.py:shift x.npy down=none", "Give true or false"),
        ("run k.py:shift x.npy wide=flase", "Give true or false"),
        ("run k.py:shift x.npy atol=O", "Give a number"),
        ("run k.py:shift x.npy count=1.5", "Give a whole number"),
        ("run tilecast.kernels:attention x.npy x.npy x.npy x.npy", "`causal` cannot be an array"),
        ('run k.py:scale x.npy --schedule {"self":1}', "a schedule has no `self`"),
        ("run k.py:scale x.npy --schedule [1]", "takes a JSON object"),
        ("source k.py:scale x.npy --target cuda:sm_91", "no target named"),
        ("source k.py:scale x.npy -o no/k.c", "no/k.c"),
        ("check k.py:scale x.npy --reference broken", "calling broken failed: KeyError"),
    ],
)
def test_a_mistake_is_one_message(tilecast, words, message):
    Path("syntax.py").write_text("def f(:\n")
    Path("raises.py").write_text("x = 1\n1 / 0\n")
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-3])
    Path("plain.pkl").write_bytes(pickle.dumps([1, 2]))
    np.save("objects.npy", np.array([{}], object))
    np.save("fp8.npy", X.astype(tc.float8_e4m3fn))
    safetensors.numpy.save_file({"weight": X, "bias": X}, "two.safetensors")
    with zipfile.ZipFile("torch.pt", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps([1, 2]))
    code, printed = tilecast(*words.split())
    assert message in code and not printed


def test_the_process_exits_without_a_traceback(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"))
    done = subprocess.run(
        [sys.executable, "-m", "tilecast", "run", "k.py:scale", "y.npy"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (1, "ArgumentError: there is no file y.npy\n")


def test_the_demo(capsys, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    runpy.run_path(str(ROOT / "examples" / "demo.py"))["main"](100)
    lines = capsys.readouterr().out.splitlines()
    assert any("of NumPy" in line for line in lines)
    assert "__global__" in Path(lines[-1].partition("source in ")[2]).read_text()


def test_assembly_and_code_objects(tilecast):
    words = ("source", "k.py:negate", "float32[64,64]", "--target", "gfx942:sramecc+:xnack-")
    code, assembly = tilecast(*words, "--emit", "assembly")
    assert not code and "amdgcn-amd-amdhsa--gfx942" in assembly and "negate_kernel:" in assembly
    assert not tilecast(*words, "-o", "k.s")[0] and Path("k.s").read_text() == assembly
    assert not tilecast(*words, "-o", "k.hsaco")[0]
    image, shared_object, amdgpu = Path("k.hsaco").read_bytes(), 3, 224
    assert (image[:4], image[16], image[18]) == (b"\x7fELF", shared_object, amdgpu) and b"negate_kernel.kd" in image
    for wrong in (["--emit", "code-object"], ["--emit", "ptx"], ["--emit", "assembly", "--target", "cuda:sm_80"]):
        assert tilecast(*words, *wrong)[0]


@pytest.fixture
def sharded():
    folder, shards = Path("my modèle"), {f"layer.{k}": f"model-0000{k + 1}-of-00002.safetensors" for k in range(2)}
    folder.mkdir()
    for k, (name, shard) in enumerate(shards.items()):
        safetensors.numpy.save_file({name: (X + k).astype(tc.bfloat16)}, folder / shard)
    index = json.dumps({"metadata": {}, "weight_map": shards | {"pickled": "model.bin"}}, indent=2)
    (folder / "model.safetensors.index.json").write_bytes(index.replace("\n", "\r\n").encode("utf-8-sig"))
    return folder


def test_sharded_safetensors(run, tilecast, sharded):
    for place in ("model.safetensors.index.json", "model-00002-of-00002.safetensors", ""):
        assert run("k.py:scale", f"x={sharded}/{place}:layer.1", "factor=1")[0]["values"] == (X + 1).tolist()
    assert "every shard" in tilecast("run", "k.py:scale", f"{sharded}/model-00001-of-00002.safetensors:layer.1")[0]
    assert "The nearest are: layer." in tilecast("run", "k.py:scale", f"{sharded}:layers.1")[0]
    assert "not a .safetensors file" in tilecast("run", "k.py:scale", f"{sharded}:pickled")[0]
    (sharded / "model-00002-of-00002.safetensors").unlink()
    assert "cannot read my modèle" in tilecast("run", "k.py:scale", f"{sharded}:layer.1")[0]


def test_a_failed_write_keeps_the_earlier_file(monkeypatch):
    def fill_the_disk(file, _):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    before = set(Path().iterdir())
    monkeypatch.setattr(np, "save", fill_the_disk)
    with pytest.raises(tc.ArgumentError, match="No space left"):
        write_arrays(Path("x.npy"), {"result": X + 1})
    assert np.load("x.npy").tolist() == X.tolist() and set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("spelling", "name"),
    [("BF16", "bfloat16"), ("Float32", "float32"), ("FP8_E4M3", "float8_e4m3fn"), ("f8e5m2", "float8_e5m2")],
)
def test_dtypes_by_their_usual_names(run, spelling, name):
    assert run("k.py:scale", f"{spelling}[1,1]", f"dtype={spelling}")[0]["dtype"] == name


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("SM90a", "cuda:sm_90a"),
        ("gfx942:sramecc+:xnack-", "hip:gfx942"),
        ("C:x86_64-v3", "c:x86-64-v3"),
        ("metal:Apple7", "metal"),
    ],
)
def test_targets_by_their_usual_names(tilecast, spelling, name):
    assert tilecast("source", "k.py:scale", "--target", spelling) == tilecast("source", "k.py:scale", "--target", name)


def test_names_in_any_script_and_tabs(tilecast):
    text = KERNELS.replace("scale", "größe").replace("factor", "系数").replace("    ", "\t")
    Path("noyau é.py").write_text(text, encoding="utf-8")
    code, printed = tilecast("run", "noyau é.py:größe", "x.npy", "系数=3", "--json")
    assert not code and json.loads(printed)["results"][0]["values"] == (3 * X).tolist()


def test_a_kernels_own_exception_is_one_message(tilecast):
    Path("own.py").write_text("import tilecast as tc\n@tc.kernel\ndef f(x):\n    raise ValueError(f'{len(x)} rows')\n")
    message, _ = tilecast("run", "own.py", "x.npy")
    assert message.startswith("ValueError: 2 rows\n  own.py:4    raise ValueError")


@pytest.mark.parametrize("command", ["source", "explain"])
def test_commands_that_run_nothing_take_arrays_larger_than_memory(tilecast, command):
    code, printed = tilecast(command, "k.py:negate", "float32[4000000,4000000]", "--target", "metal")
    assert not code
    assert "negate_kernel" in printed


def test_parameters_may_have_the_names_of_options(tilecast, run):
    words = "k.py:shift", "x.npy", "atol=2", "rounds=5", "budget=-1", "down=True", "count=none", "wide=false"
    assert run(*words)[0]["values"] == (X + 3).tolist()
    Path("r.py").write_text("def f(x, atol, down, count, *, rounds, budget, wide):\n    return x - atol + rounds\n")
    assert not tilecast("check", *words, "--target", "interpreter", "--reference", "r.py:f")[0]
    printed = tilecast("benchmark", *words, "--device", "interpreter", "--rounds", "3", "--json")[1]
    assert len(json.loads(printed)["samples"]) == 3
    assert json.loads(tilecast("tune", *words, "--budget", "0.001", "-o", "t.json", "--json")[1])["trials"] == []


@pytest.mark.parametrize("command", ["source", "explain", "export", "tune", "run"])
def test_no_output_replaces_an_input(tilecast, sharded, command):
    Path("link.npy").symlink_to("k.py")
    Path("helper.py").write_text("def same(x):\n    return x\n")
    Path("x.npy").rename("x.bin")
    arrays = ["x.bin", *map(str, sharded.iterdir())]
    for name in ["link.npy"] if command == "run" else ["k.py", "link.npy", "helper.py", *arrays]:
        before = Path(name).read_bytes()
        message, _ = tilecast(command, "k.py:scale", "x=x.bin", "then=helper.py:same", "-o", name)
        assert "-o would overwrite" in message and Path(name).read_bytes() == before


def test_an_output_replaces_an_earlier_one_and_run_its_input(tilecast):
    for _ in range(2):
        assert not tilecast("source", "k.py:scale", "x.npy", "-o", "k.c")[0]
    assert not tilecast("run", "k.py:negate", "x.npy", "--device", "interpreter", "-o", "x.npy")[0]
    assert np.load("x.npy").tolist() == (-X).tolist()


def test_what_a_users_code_prints_goes_to_stderr(capfd):
    text = KERNELS.replace("        x[i, j] = -x[i, j]", "        tc.print('inside')") + "print('loading')\n"
    Path("loud.py").write_text(text.replace("    return (np", "    print('examples')\n    return (np"))
    with pytest.raises(SystemExit):
        main(["run", "loud.py:negate", "--json"])
    printed = capfd.readouterr()
    assert json.loads(printed.out) == {"results": []} and printed.err.split() == ["loading", "examples", "inside"]
