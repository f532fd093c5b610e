"""One capability record a target. Passes ask these records what a target can do, and never for its name."""

import difflib
from collections.abc import Callable

from tilecast.errors import ArgumentError
from tilecast.matrix.catalog import usual_spelling, without_features
from tilecast.targets import c, cuda, hip, metal, opencl, wgsl
from tilecast.targets.target import Target

_TARGETS: dict[str, Callable[..., Target]] = {
    **c.TARGETS,
    **cuda.TARGETS,
    **hip.TARGETS,
    **metal.TARGETS,
    **opencl.TARGETS,
    **wgsl.TARGETS,
}

_OPTIONS: dict[str, tuple[str, ...]] = {**opencl.OPTIONS, **wgsl.OPTIONS}
"""What may follow a plus in each target's name. The target's function takes the chosen ones, in this order."""


def target_names() -> list[str]:
    return list(_TARGETS)


def target_options(name: str) -> tuple[str, ...]:
    return _OPTIONS.get(name, ())


def find_target(name: str) -> Target:
    """The target with this name, in any letter case. An architecture alone, such as `sm_90a`, will do."""
    wanted, *options = (part.strip() for part in without_features(usual_spelling(name)).split("+"))
    wanted = wanted.replace("x86_64", "x86-64").replace("arm64", "aarch64")
    wanted = "metal" if wanted in ("metal:apple7", "apple7") else wanted
    for known, make in _TARGETS.items():
        if wanted in (known, known.partition(":")[2] or known):
            return make(*_in_order(known, options))
    nearest = difflib.get_close_matches(wanted, _TARGETS, n=4, cutoff=0.4) or target_names()
    raise ArgumentError(f"there is no target named {name!r}", f"The nearest are: {', '.join(nearest)}.")


def _in_order(target: str, options: list[str]) -> list[str]:
    known = target_options(target)
    for option in options:
        if option not in known:
            hint = f"It takes: {', '.join(f'+{each}' for each in known)}." if known else "It takes none."
            raise ArgumentError(f"the target {target} has no option {option!r}", hint)
    return [each for each in known if each in options]
