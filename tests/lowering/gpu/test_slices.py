import numpy as np
import pytest
from tests import contract
from tests.support import cast, same, whole

import tilecast as tc


@pytest.mark.sample
def test_named_tiles_may_pass_the_shared_memory():
    a, b = whole(0, (70, 150), np.float32, -2, 3), whole(1, (150, 45), np.float32, -2, 3)
    kernel = contract.matmul.with_schedule(tiles={"i": 64, "j": 64, "r": 128})
    assert "slice" in kernel.source("metal", a, b)
    same(kernel.on("sim:metal")(a, b), cast(a.astype(np.float64) @ b, tc.float32))


@pytest.mark.parametrize(
    "target", ["cuda:sm_75", *(pytest.param(each, marks=pytest.mark.sample) for each in ("cuda:sm_90a", "hip:gfx942"))]
)
def test_a_large_shared_memory_may_be_passed_too(target):
    a, b = whole(0, (70, 600), np.float32, -2, 3), whole(1, (600, 45), np.float32, -2, 3)
    kernel = contract.matmul.with_schedule(tiles={"i": 64, "j": 64, "r": 512})
    assert "slice" in kernel.source(target, a, b)
    same(kernel.on(f"sim:{target}")(a, b), cast(a.astype(np.float64) @ b, tc.float32))
