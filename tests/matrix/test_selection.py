import pytest

from tilecast import dtypes, matrix
from tilecast.errors import ArgumentError, UnsupportedError
from tilecast.matrix.catalog import FAMILIES

COUNTS = {"gfx908": 20, "gfx90a": 27, "gfx942": 32, "gfx950": 40, "gfx1100": 6, "gfx1200": 11, "gfx1250": 29}


def test_counts_and_siblings():
    assert {arch: len(matrix.instructions(arch)) for arch in COUNTS} == COUNTS
    for sibling, head in [("gfx1151", "gfx1100"), ("hip:gfx1201", "gfx1200"), ("metal", "apple7")]:
        assert matrix.instructions(sibling) == matrix.instructions(head)
    assert matrix.instructions("metal:apple6") == ()


@pytest.mark.parametrize(
    ("arch", "hint"), [("gfx943", "gfx942"), ("cuda:gfx942", "gfx942"), ("sm_x", "sm_"), (3, "sm_")]
)
def test_unknown_architectures(arch, hint):
    with pytest.raises(ArgumentError, match=f"not an architecture.*\n.*{hint}"):
        matrix.instructions(arch)


@pytest.mark.parametrize("arch", FAMILIES)
def test_layouts_cover_their_operands(arch):
    for each in matrix.instructions(arch):
        for operand in each.operands:
            if (layout := each.layout(operand)) is not None:
                assert layout.covers((*each.operand_shape(operand), each.blocks)), (each, operand)


@pytest.mark.parametrize(
    ("arch", "types", "shape", "options", "mnemonic"),
    [
        ("gfx908", "f16 f16 f32", None, {}, "v_mfma_f32_32x32x8f16"),
        ("gfx908", "bf16 bf16 f32", (16, 16, 64), {}, "v_mfma_f32_16x16x8bf16"),
        ("gfx90a", "bf16 bf16 f32", (64, 64, 64), {}, "v_mfma_f32_32x32x8bf16_1k"),
        ("gfx90a", "f16 f16 f32", (16, 16, 16), {"precision": "bf16"}, "v_mfma_f32_16x16x16bf16_1k"),
        ("gfx90a", "c128 c128 c128", None, {}, "v_mfma_f64_16x16x4f64"),
        ("gfx942", "f32 f32 f32", (48, 48, 8), {}, "v_mfma_f32_16x16x4_f32"),
        ("gfx942", "f32 f32 f32", (64, 64, 8), {"precision": "tf32"}, "v_mfma_f32_32x32x4_xf32"),
        ("gfx942", "e5m2fnuz e4m3fnuz f32", None, {}, "v_mfma_f32_32x32x16_bf8_fp8"),
        ("gfx950", "f32 f32 f32", (64, 64, 8), {"precision": "tf32"}, "v_mfma_f32_32x32x2_f32"),
        ("gfx950", "f16 f16 f32", (64, 64, 64), {}, "v_mfma_f32_32x32x16_f16"),
        ("gfx950", "f16 f16 f32", (64, 64, 8), {}, "v_mfma_f32_32x32x8_f16"),
        ("gfx950", "e4m3fn e5m2 f32", (32, 32, 128), {}, "v_mfma_f32_32x32x64_f8f6f4"),
        ("gfx950", "e4m3fn e5m2 f32", (32, 32, 32), {}, "v_mfma_f32_32x32x16_fp8_bf8"),
        ("gfx950", "e2m3fn e2m1fn f32", (16, 16, 128), {"scale_block": 32}, "v_mfma_scale_f32_16x16x128_f8f6f4"),
        ("gfx1100", "bf16 bf16 bf16", None, {}, "v_wmma_bf16_16x16x16_bf16"),
        ("gfx1200", "i4 u4 i32", None, {}, "v_wmma_i32_16x16x32_iu4"),
        ("gfx1250", "e4m3fn e4m3fn f32", None, {}, "v_wmma_f32_16x16x128_fp8_fp8"),
        ("gfx1250", "e5m2 e4m3fn f16", (16, 16, 64), {}, "v_wmma_f16_16x16x64_bf8_fp8"),
        ("gfx1250", "bf16 bf16 bf16", None, {}, "v_wmma_bf16_16x16x32_bf16"),
        ("sm_80", "f16 f16 f32", None, {}, "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"),
        ("sm_90a", "bf16 bf16 f32", (128, 192, 64), {}, "wgmma.mma_async.sync.aligned.m64n192k16.f32.bf16.bf16"),
        # Types that the family lacks.
        ("gfx942", "e4m3fn e5m2 f32", None, {}, "v_mfma_f32_32x32x8_f16"),
        ("gfx942", "e5m2 e5m2 f32", None, {}, "v_mfma_f32_32x32x8_f16"),
        ("gfx950", "e4m3fnuz e4m3fnuz f32", None, {}, "v_mfma_f32_32x32x16_f16"),
        ("gfx90a", "f16 bf16 f32", None, {}, "v_mfma_f32_32x32x2f32"),
        ("gfx942", "f16 f16 f16", None, {}, "v_mfma_f32_32x32x8_f16"),
        ("gfx942", "u4 i8 i32", None, {}, "v_mfma_i32_32x32x16_i8"),
        ("gfx1200", "e2m1fn e2m1fn f32", None, {}, "v_wmma_f32_16x16x16_fp8_fp8"),
    ],
)
def test_selection(arch, types, shape, options, mnemonic):
    assert matrix.select(arch, *types.split(), shape, **options).mnemonic == mnemonic


def test_plans_say_why():
    swapped = matrix.plan("gfx942", dtypes.float8_e4m3fnuz, dtypes.float8_e5m2fnuz, dtypes.float32)
    assert swapped.swapped and swapped.instruction.mnemonic.endswith("bf8_fp8")
    assert "wider stores" in swapped.reasons[-1]
    assert not matrix.plan("sm_80", "f16", "f16", "f32", (64, 64, 64)).swapped
    assert matrix.plan("sm_80", "f16", "f16", "f32", (8, 64, 64)).swapped
    assert matrix.plan("gfx942", "c64", "c64", "c64").products == 4
    assert "B widens exactly to f16" in matrix.plan("gfx1100", "f16", "e5m2", "f32", swap=False).reasons[0]


@pytest.mark.parametrize(
    ("arch", "types", "listed"),
    [
        ("gfx1100", "f32 f32 f32", "bf16 x bf16 -> f32"),
        ("gfx942", "u8 u8 i32", "i8 x i8 -> i32"),
        ("sm_80", "f32 f32 f32", 'f32 x f32 -> f32 with precision="tf32"'),
        ("apple6", "f16 f16 f32", "no matrix unit"),
    ],
)
def test_missing_combinations_list_the_others(arch, types, listed):
    with pytest.raises(UnsupportedError, match=listed):
        matrix.select(arch, *types.split())


@pytest.mark.parametrize("options", [{"shape": (16, 16)}, {"shape": (16, 0, 16)}, {"shape": 5}, {"precision": "high"}])
def test_bad_requests(options):
    with pytest.raises(ArgumentError):
        matrix.select("gfx942", "f16", "f16", "f32", **options)


def test_names_and_dtypes_take_their_usual_spellings():
    assert [matrix.family(each) for each in ("GFX1151", " sm90a", "CUDA:SM_80")] == ["gfx1100", "sm_90a", "sm_80"]
    wmma = matrix.select("gfx1200", "i8", "i8", "i32")
    assert wmma.with_inputs("int8", "U8") == matrix.select("gfx1200", "i8", "u8", "i32")
    with pytest.raises(ArgumentError, match="does not multiply float16"):
        wmma.with_inputs("f16", "f16")
