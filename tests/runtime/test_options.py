"""Kernels whose parameters have the names of their methods' options."""

import numpy as np
import pytest

import tilecast as tc

X = np.ones(2, np.float32)


@tc.kernel
def scale(x, atol=1.0, *, rounds=0, budget=0, name="a"):
    y = tc.empty(x.shape, x.dtype)
    for i in tc.grid(x.shape[0]):
        y[i] = x[i] * atol + rounds
    return y


def test_a_keyword_that_could_be_either_is_refused(tmp_path):
    for method, args, option in [
        (scale.check, (X,), "atol"),
        (scale.benchmark, (X, 2.0), "rounds"),
        (scale.tune, (X, 2.0, 1), "budget"),
        (scale.export, (tmp_path, X, 2.0, 1, 1), "name"),
    ]:
        with pytest.raises(tc.ArgumentError, match=f"(?s)`{option}` is both an option.*by position.*{option}\\)"):
            method(*args, **{option: 5})
    with pytest.raises(tc.ArgumentError, match="a schedule has no `self`"):
        scale.with_schedule(self=1)


def test_the_kernels_value_goes_by_position_and_the_option_by_name(tmp_path):
    def reference(x, atol, *, rounds):
        return x * atol + rounds + 0.25

    assert scale.check(X, 5.0, 3, atol=0.5, targets="interpreter", reference=reference).ok
    assert not scale.check(X, 5.0, rounds=3, targets="interpreter", reference=reference).ok
    assert len(scale.on("interpreter").benchmark(X, 5.0, 7, rounds=3).samples) == 3
    assert scale.export(tmp_path, X, 5.0, 0, 0, "b", name="mine").launchers == ("mine_c",)
    assert "name='b'" in (tmp_path / "mine_c.h").read_text()
    for args, kwargs in [((X, 1.0, 0, 0, "a", 0), {}), ((X, 1.0, 0), {"rounds": 1})]:
        with pytest.raises(tc.ArgumentError, match="positional argument"):
            scale.check(*args, **kwargs)
