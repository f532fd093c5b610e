"""Turns the words of a command line into a kernel's arguments."""

import ast
import contextlib
import inspect
import json
import os
import re
import sys
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType, NoneType
from typing import Any

import numpy as np

from tilecast import dtypes
from tilecast.cli.files import SUFFIXES, Array, read_array
from tilecast.cli.loading import load_function, load_kernel, split_path, users_code
from tilecast.dtypes import DType
from tilecast.errors import ArgumentError
from tilecast.runtime.check import Reference
from tilecast.runtime.kernel import Kernel
from tilecast.runtime.operand import Spec
from tilecast.runtime.rehearsal import Rehearsal

_CONSTANTS = {"true": True, "false": False, "none": None}
_RANDOM = re.compile(r"(\w+)\s*\[(.*)\]")
_SCALARS = {"bool": (bool,), "int": (int,), "float": (int, float), "None": (NoneType,), "Optional": (NoneType,)}
_FORMS = "An argument is x.npy, model.safetensors:name, float16[64,128], a number, a boolean, a dtype or a function."


@dataclass(frozen=True)
class Invocation:
    kernel: Kernel
    module: ModuleType
    arguments: inspect.BoundArguments

    @property
    def values(self) -> tuple[Any, ...]:
        """In the parameters' order. Commands pass these on, since a parameter may have the name of an option."""
        return self.kernel._bind(self.arguments.args, self.arguments.kwargs)

    def run(self, device: str) -> dict[str, Array]:
        """The results, and the arguments that the kernel has written."""
        rehearsal = Rehearsal.of(self.kernel._definition, self.values)
        values = rehearsal.arguments()
        named = dict(zip(self.kernel._definition.names, values))
        bound = inspect.BoundArguments(self.arguments.signature, OrderedDict(named))
        return rehearsal.name_outputs(values, self.kernel.on(device)(*bound.args, **bound.kwargs))

    def reference(self, text: str) -> Reference:
        """A user's function, whose failure is one message."""
        function = users_code(f"calling {text}")(load_function(text, self.module))
        return Reference(function, len(self.arguments.args), tuple(self.arguments.kwargs))


def parse_invocation(
    kernel_text: str, words: Sequence[str], schedule: str | None = None, *, runs: bool = True
) -> Invocation:
    """Where nothing `runs`, a random array needs no data, and so may be larger than this machine's memory."""
    kernel, module = load_kernel(kernel_text)
    signature = inspect.signature(kernel)
    positional: list[object] = []
    named: dict[str, object] = {}
    for seed, word in enumerate(words):
        name, equals, rest = word.partition("=")
        if not equals or not name.isidentifier() or split_path(word):
            positional.append(parse_value(word, seed, module, runs=runs))
        elif name in named:
            raise ArgumentError(f"{name} is given twice")
        else:
            named[name] = parse_value(rest, seed, module, runs=runs)
    if not words and hasattr(module, "example_inputs"):
        with users_code("example_inputs()"):
            examples = module.example_inputs()
        if isinstance(examples, Mapping):
            named = dict(examples)
        else:
            positional = list(examples) if isinstance(examples, tuple | list) else [examples]
    try:
        arguments = signature.bind(*positional, **named)
    except TypeError as error:
        hint = _FORMS if words else "Give the arguments, or define example_inputs() beside the kernel."
        raise ArgumentError(f"{kernel.__name__}({', '.join(signature.parameters)}): {error}", hint) from None
    for name, value in arguments.arguments.items() if words else ():
        _check_kind(signature.parameters[name], value)
    return Invocation(kernel.with_schedule(**_parse_schedule(schedule)) if schedule else kernel, module, arguments)


def _check_kind(parameter: inspect.Parameter, value: object) -> None:
    """A mistyped word is read as a string, which a kernel would take for true."""
    annotation, default = parameter.annotation, parameter.default
    if annotation is not parameter.empty:
        spelled = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
        names = set(re.findall(r"\w+", spelled)) - {"typing", "Union"}
    else:
        names = {type(default).__name__}
        # A number as the default leaves room for an array or a tuple.
        if type(default) is not bool and not isinstance(value, str):
            return
    if names.isdisjoint(("bool", "int", "float")) or not names <= _SCALARS.keys():
        return
    if type(value) not in {type(default), *(kind for name in names for kind in _SCALARS[name])}:
        wanted = "true or false" if "bool" in names else "a number" if "float" in names else "a whole number"
        given = "an array" if isinstance(value, np.ndarray | Spec) else repr(value)
        raise ArgumentError(f"`{parameter.name}` cannot be {given}", f"Give {wanted}.")


def protect_inputs(output: Path, words: Sequence[str], *, arrays: bool) -> None:
    """Refuses an `output` that is Python which has been run, or with `arrays` a file that arrays are read from."""
    if not output.is_file():
        return
    modules = (each for each in list(sys.modules.values()) if isinstance(each, ModuleType))
    kept = [vars(each).get("__file__") for each in modules]
    if arrays:
        kept += [found[0] for word in words if (found := split_path(word) or split_path(word.partition("=")[2]))]
    # A model's shards, and what example_inputs() reads, are named by no word.
    is_array = arrays and output.resolve().name.lower().endswith((*SUFFIXES, ".safetensors.index.json"))
    if is_array or any(path and os.path.isfile(path) and output.samefile(path) for path in kept):
        what = "holds arrays" if is_array else "is one of this command's inputs"
        raise ArgumentError(f"-o would overwrite {output}, which {what}", "Name another file.")


def parse_value(word: str, seed: int, module: ModuleType, *, runs: bool = True) -> object:
    text = word.strip()
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    if found := split_path(word):
        return load_function(word, module) if found[0].suffix == ".py" else read_array(*found)
    folder, _, name = word.rpartition(":")
    if os.path.isdir(os.path.expanduser(folder)) and not (folder.isidentifier() and name.isidentifier()):
        return read_array(Path(folder).expanduser(), name)
    if any(suffix in text.lower() for suffix in SUFFIXES):
        raise ArgumentError(f"there is no file {word}")
    if text.startswith("--"):
        raise ArgumentError(f"there is no option {text.partition('=')[0]}", "--help lists the options.")
    if match := _RANDOM.fullmatch(text):
        dtype, shape = dtypes.as_dtype(match[1]), _parse_shape(match[2], text)
        return random_array(dtype, shape, seed) if runs else Spec(shape, dtype)
    with contextlib.suppress(ArgumentError):
        return dtypes.as_dtype(text)
    if text.startswith(("(", "'", '"')):
        with contextlib.suppress(ValueError, SyntaxError):
            return ast.literal_eval(text)
    if callable(getattr(module, text, None)) or re.fullmatch(r"[\w.]+:\w+", text):
        return load_function(text, module)
    if text.isidentifier():
        return text
    raise ArgumentError(f"cannot tell what the argument {word!r} is", _FORMS)


def random_array(dtype: DType, shape: tuple[int, ...], seed: int) -> Array:
    """Standard normal floats. Integers of 8 bits or fewer take any value, and wider ones 0 to 99."""
    generator = np.random.default_rng(seed)
    try:
        if dtypes.is_complex(dtype):
            return np.array(generator.standard_normal(shape) + 1j * generator.standard_normal(shape), dtype)
        if dtypes.is_float(dtype):
            normal = generator.standard_normal(shape, np.float64 if dtype == dtypes.float64 else np.float32)
            return np.asarray(np.exp(normal) if dtype == dtypes.float8_e8m0fnu else normal).astype(dtype, copy=False)
        low, high = dtypes.integer_range(dtype) if dtypes.bits(dtype) <= 8 else (0, 99)
        return np.asarray(generator.integers(low, high, shape, np.int16, endpoint=True)).astype(dtype)
    except (MemoryError, ValueError) as error:
        raise ArgumentError(f"cannot make a {dtype} array of shape {shape}: {error}") from None


def _parse_shape(sizes: str, text: str) -> tuple[int, ...]:
    parts = [part.strip() for part in re.split("[,x]", sizes.strip().removesuffix(","))] if sizes.strip() else []
    if not all(part.isdecimal() for part in parts):
        raise ArgumentError(f"the sizes in {text} must be whole numbers", "Write them as in float16[64,128].")
    return tuple(map(int, parts))


def _parse_schedule(text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(options := json.loads(text), dict):
            return options
    raise ArgumentError(f"--schedule takes a JSON object, not {text}", """Write it as in '{"tiles": {"i": 64}}'.""")
