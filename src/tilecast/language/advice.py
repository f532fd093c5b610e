"""What to write in place of the names that people bring from NumPy, PyTorch and Triton."""

import difflib
import inspect
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from tilecast.errors import Error, KernelError
from tilecast.language.arrays import View
from tilecast.language.symbols import Host, Tile, TileIndex, describe

_SPELLINGS = {
    "cumsum": "tc.cumulative_sum",
    "cumprod": "tc.cumulative_prod",
    "cat concatenate": "tc.concat",
    "to cast float half double long int": ".astype(dtype)",
    "transpose trans permute swapaxes moveaxis matrix_transpose t": ".T or tc.permute_dims",
    "flatten ravel": ".reshape(-1)",
    "unsqueeze newaxis": "None in a subscript, as in [:, None]",
    "asarray array tensor": "tc.constant(table), and index it",
    "associative_scan": "tc.scan",
    "rand": "tc.random",
    "relu": "tc.maximum(x, 0)",
    "clamp": "tc.clip",
    "power": "tc.pow",
    "outer": "a[:, None] * b[None, :]",
    "tril triu eye": "a comparison of positions, as in i.index[:, None] >= j.index",
    "roll repeat take gather": "a subscript with computed positions, as in row[:, tc.arange(n) // 2]",
    "jit": "@tc.kernel",
    "constexpr": "tc.static(n)",
    "program_id": "a loop over tc.grid(tc.each(n))",
    "next_power_of_2": "the size itself, since a tile's axis may have any length",
    "item": "the scalar itself",
}
_INSTEAD = {name: text for names, text in _SPELLINGS.items() for name in names.split()}
_KEYWORDS = {"dim": "axis", "keepdim": "keepdims", "keep_dims": "keepdims", "mask": "where", "other": "fill"}


def _nearest(name: str, names: Iterable[str], prefix: str) -> str | None:
    found = difflib.get_close_matches(name, [each for each in names if not each.startswith("_")], 3, 0.75)
    return f"Did you mean {' or '.join(prefix + each for each in found)}?" if found else None


def missing_attribute(owner: object, name: str) -> Error | None:
    """The error for a name that one of the language's own objects lacks."""
    public = dir(sys.modules["tilecast"])
    hint = f"Write {_INSTEAD[name]}." if name in _INSTEAD else None
    match owner:
        case ModuleType(__name__="tilecast"):
            return KernelError(f"tilecast has no `{name}`", hint or _nearest(name, public, "tc."))
        case TileIndex():
            hint = f"It has .index, .start and .stop; its length is {owner}.stop - {owner}.start."
        case Tile() if name in public:
            hint = f"Write tc.{name}(tile, ...)."
        case View() if name not in ("transpose", "permute", "swapaxes", "flatten", "ravel", "unsqueeze"):
            hint = "It has .shape, .size, .dtype and views. To compute on it, load a tile inside a grid loop."
        case Host() if name in ("shape", "dtype", "ndim", "size", "T"):
            return owner.not_an_array(f"reads its `{name}`")
        case Tile() | View() | Host():
            pass
        case _:
            return None
    return KernelError(f"{describe(owner)} has no attribute `{name}`", hint)


def call_explained(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Calls a function of the language, and shows its parameters if the arguments do not suit them."""
    try:
        return function(*arguments, **keywords)
    except TypeError:
        signature = inspect.signature(function)
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as error:
            bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
            foreign = [name for name in keywords if _KEYWORDS.get(name) in signature.parameters]
            renamed = [f" Write {_KEYWORDS[name]}= for {name}=." for name in foreign]
            hint = f"It takes {inspect.Signature(bare)}.{''.join(renamed)}"
            raise KernelError(f"the arguments do not suit {function.__name__}(): {error}", hint) from None
        raise
