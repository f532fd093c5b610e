"""Passes that rewrite rare ops in terms of common ones, so that back ends need to know fewer.

Each returns its input when there is nothing to do.
"""

from tilecast.lowering.expand.atomics import expand_atomics
from tilecast.lowering.expand.complex import split_complex
from tilecast.lowering.expand.ordered import expand_ordered_reductions
from tilecast.lowering.expand.packed import expand_packed_loads, expand_packed_stores

__all__ = [
    "expand_atomics",
    "expand_ordered_reductions",
    "expand_packed_loads",
    "expand_packed_stores",
    "split_complex",
]
