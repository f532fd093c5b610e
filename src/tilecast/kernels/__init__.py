"""Ready-made kernels, written in the language like any other."""

from tilecast.kernels.attend import attention
from tilecast.kernels.products import int4_linear, linear, matmul
from tilecast.kernels.rows import layer_norm, rms_norm, softmax

__all__ = ["attention", "int4_linear", "layer_norm", "linear", "matmul", "rms_norm", "softmax"]


def __dir__() -> list[str]:
    return __all__
