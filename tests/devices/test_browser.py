"""Chromium's compiler is stricter than wgpu's, proves barriers uniform, and holds kernels to the default limits."""

import shutil

import pytest
from benchmarks import accuracy
from tests import contract
from tests.devices import test_webgpu
from tests.devices.browser.chromium import Browser, Page
from tests.semantic import test_casts, test_contract, test_math

import tilecast as tc

pytestmark = pytest.mark.sample


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    page = Page(program, tmp_path_factory.mktemp("chromium"))
    try:
        page.open()
        page.features = page.call("start", ["shader-f16", "subgroups"])
        if page.features is None:
            pytest.skip("this Chromium has no WebGPU")
        yield page
    finally:
        page.close()


@pytest.fixture(scope="module")
def browser(page):
    return Browser(page, "wgsl")


@pytest.mark.parametrize("case", contract.CASES, ids=lambda case: case[0].__name__)
def test_contract_kernels(browser, case):
    test_contract.check(*case, browser)


def test_options(page):
    options = [{"shader-f16": "f16"}.get(name, name) for name in page.features]
    for case in contract.CASES[2:4]:
        test_contract.check(*case, Browser(page, "+".join(["wgsl", *options])))


def test_narrow_floats(browser):
    test_casts.test_every_narrow_float_widens_exactly(browser)
    test_casts.test_narrowing_at_every_value_and_tie_and_their_neighbours(browser, tc.float32)
    test_casts.test_saturating_at_every_value_and_tie_and_their_neighbours(browser)


@pytest.mark.parametrize("source", [tc.float32, tc.float16, tc.uint32, tc.int64], ids=str)
def test_casts_to_every_dtype(browser, source):
    test_casts.test_casts_to_every_dtype(browser, source)


def test_exp_keeps_its_bound_on_the_drivers_exp2(browser):
    x, y = accuracy.arguments(tc.float32, 50000)
    (got,) = tc.kernel(accuracy.apply_each).on(browser)(x, y, ("exp",))
    assert accuracy.errors("exp", got, x, y, normal_only=True).max() <= 4


def test_exact_operations(browser):
    test_math.test_exact_operations(browser, tc.float32)


@pytest.mark.parametrize("test", test_webgpu.FOR_BROWSERS, ids=lambda test: test.__name__)
def test_what_wgsl_lacks(browser, test):
    test(browser)
