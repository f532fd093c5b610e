import sys

import pytest

from tilecast.errors import DeviceError
from tilecast.toolchain import nvrtc
from tilecast.toolchain.nvrtc import compile_cubin

pytest.importorskip("cuda.bindings")

HOLDS_MANY = """
extern "C" __global__ void __launch_bounds__(THREADS) reverse(volatile float* x) {
  float held[100];
#pragma unroll
  for (int e = 0; e < 100; e++) held[e] = x[e];
#pragma unroll
  for (int e = 0; e < 100; e++) x[e] = held[99 - e];
}
"""

READS_IN_FLIGHT = """
extern "C" __global__ void early(float* x, unsigned long long a, int n) {
  float d[4] = {};
  asm volatile("wgmma.fence.sync.aligned;");
  for (int i = 0; i < n; i++) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %4, 1, 1, 1, 0, 0;"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(a));
    d[0] *= x[i];
  }
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
  x[0] = d[0] + d[1] + d[2] + d[3];
}
"""


def test_the_report_gives_registers_and_spills_and_is_cached():
    roomy, tight = (compile_cubin(HOLDS_MANY.replace("THREADS", n), "sm_80", name="reverse") for n in ("32", "1024"))
    assert roomy.image.startswith(b"\x7fELF")
    assert roomy.registers >= 100 and roomy.spill_bytes == 0 and not roomy.wgmma_serialized
    assert tight.registers <= 64 and tight.spill_bytes > 0
    assert compile_cubin(tight.source_path.read_text(), "sm_80", name="reverse") == tight


def test_serialized_wgmma_is_seen():
    assert compile_cubin(READS_IN_FLIGHT, "sm_90a", name="early").wgmma_serialized


def test_a_failure_has_the_compilers_message():
    with pytest.raises(DeviceError, match="THREADS"):
        compile_cubin(HOLDS_MANY, "sm_80", name="reverse")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is asked what it has loaded")
def test_a_library_that_is_already_loaded_needs_no_search(monkeypatch):
    _, version = nvrtc._load_nvrtc()
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    assert nvrtc._load_nvrtc.__wrapped__()[1] == version


def test_a_missing_extra_names_the_way_out(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    monkeypatch.setattr(nvrtc, "_LIBRARY", "libnvrtc.so.0")
    monkeypatch.setattr(nvrtc, "_load_nvrtc", nvrtc._load_nvrtc.__wrapped__)
    with pytest.raises(DeviceError, match=r'pip install "\.\[cuda\]"'):
        compile_cubin("", "sm_80", name="empty")
