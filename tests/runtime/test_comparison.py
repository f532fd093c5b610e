import numpy as np
import pytest

import tilecast as tc
from tilecast.runtime.comparison import Expectation, Tolerance, worst_difference


@pytest.mark.parametrize("dtype", [np.float32, np.float64, tc.bfloat16, np.int32])
def test_an_expectation_judges_as_the_full_comparison_does(dtype):
    expected = (np.random.default_rng(0).standard_normal((40, 30)) * 100).astype(dtype)
    if dtype != np.int32:
        expected[0, :3] = np.nan, np.inf, 3e38
    tolerance, verdicts = Tolerance(0.02), []
    expectation = Expectation({"y": expected}, tolerance)
    changes = [((5, 5), float(expected[5, 5]) + step) for step in (0, 1, 40)]
    changes += [] if dtype == np.int32 else [((5, 5), np.nan), ((0, 0), 1), ((0, 1), -np.inf), ((0, 2), np.inf)]
    for place, value in changes:
        found = expected.copy()
        found[place] = value
        verdicts.append(expectation.fault({"y": found}) is not None)
        assert verdicts[-1] == bool(worst_difference({"y": found}, {"y": expected}, tolerance).wrong)
    assert verdicts == [False, dtype == np.int32, *[True] * (len(changes) - 2)]
