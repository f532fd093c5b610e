fn magnitude_bits(x: f32) -> u32 {
  return bitcast<u32>(x) & 0x7fffffffu;
}

// By bits, since some drivers take `x != x` to be false.
fn isnan_f32(x: f32) -> bool {
  return magnitude_bits(x) > 0x7f800000u;
}

fn isinf_f32(x: f32) -> bool {
  return magnitude_bits(x) == 0x7f800000u;
}

fn isfinite_f32(x: f32) -> bool {
  return magnitude_bits(x) < 0x7f800000u;
}

fn is_normal(x: f32) -> bool {
  return magnitude_bits(x) - 0x800000u < 0x7f000000u;
}

fn cast_f32_to_bool(x: f32) -> bool {
  return magnitude_bits(x) != 0u;
}

// Integers in the order of the floats, with the NaNs at both ends.
fn rank_of(x: f32) -> i32 {
  let bits = bitcast<i32>(x);
  return bits ^ ((bits >> 31u) & 0x7fffffff);
}

// The step wraps the NaNs of one end round to the other, so that any NaN wins.
fn maximum_f32(a: f32, b: f32) -> f32 {
  return select(b, a, rank_of(a) - 0x7fffff > rank_of(b) - 0x7fffff);
}

fn minimum_f32(a: f32, b: f32) -> f32 {
  return select(b, a, rank_of(a) + 0x7fffff < rank_of(b) + 0x7fffff);
}

// WGSL's division may take a reciprocal, which is accurate only for a divisor of at most 2^126.
fn divide_f32(a: f32, b: f32) -> f32 {
  let factor = select(1.0f, 0.25f, magnitude_bits(b) > 0x7e800000u);
  return (a * factor) / opaque(b * factor);
}

fn significand(x: f32) -> u32 {
  return (bitcast<u32>(x) & 0x7fffffu) | 0x800000u;
}

// Correctly rounded: the remainder of an estimate is small, so wrapping integers hold it exactly.
fn rounded_divide(a: f32, b: f32) -> f32 {
  let divisor = significand(b);
  let lower = u32(significand(a) < divisor);
  let dividend = significand(a) << lower;
  let estimate = u32(f32(dividend << 7u) / f32(divisor) * 65536.0f);
  let near = estimate + u32(i32(round(f32(i32((dividend << 23u) - estimate * divisor)) / f32(divisor))));
  let twice_rest = 2 * i32((dividend << 23u) - near * divisor);
  let digits = near + u32(twice_rest > i32(divisor)) - u32(twice_rest < -i32(divisor));
  let exponent = (magnitude_bits(a) >> 23u) - (magnitude_bits(b) >> 23u) + 126u - lower;
  let sign = (bitcast<u32>(a) ^ bitcast<u32>(b)) & 0x80000000u;
  let ordinary = is_normal(a) & is_normal(b) & (exponent < 254u);
  return select(divide_f32(a, b), bitcast<f32>(sign | ((exponent << 23u) + digits)), ordinary);
}

// Correctly rounded, by the same means.
fn sqrt_f32(x: f32) -> f32 {
  let exponent = (bitcast<u32>(x) >> 23u) + 125u;
  let square = significand(x) << (exponent & 1u);
  let estimate = u32(sqrt(f32(square) * 8388608.0f));
  let near = estimate + u32(i32(round(f32(i32((square << 23u) - estimate * estimate)) / f32(2u * estimate))));
  let rest = i32((square << 23u) - near * near);
  let digits = near + u32(rest > i32(near)) - u32(rest <= -i32(near));
  let special = select(x, f32_from_bits(0x7fc00000u), x < 0.0f);
  let flushed = select(special, bitcast<f32>(bitcast<u32>(x) & 0x80000000u), magnitude_bits(x) < 0x800000u);
  return select(flushed, bitcast<f32>(((exponent >> 1u) << 23u) + digits), is_normal(x) & (x > 0.0f));
}

fn rsqrt_f32(x: f32) -> f32 {
  let special = select(1.0f / x, f32_from_bits(0x7fc00000u), x < 0.0f);
  return select(special, inverseSqrt(x), is_normal(x) & (x > 0.0f));
}

// WGSL's `exp2` is accurate only near 0, so the whole part n goes into an exponent's bits. Where n stops, at -126 and
// 127, `exp2` underflows or overflows.
fn exp_f32(x: f32) -> f32 {
  let shifted = opaque(fma(saturate(fma(x, 0.0057023517f, 0.49802372f)), 253.0f, 12582913.0f));
  let n = shifted - 12583039.0f;
  let rest = fma(fma(n, -0.69314575f, x), 1.442695f, n * -2.0610439e-06f);
  return select(x, exp2(rest) * bitcast<f32>(bitcast<u32>(shifted) << 23u), x <= f32_from_bits(0x7f800000u));
}

fn fast_exp2_f32(x: f32) -> f32 {
  return select(exp2(x), x, isnan_f32(x));
}

fn fast_exp_f32(x: f32) -> f32 {
  return fast_exp2_f32(x * 1.442695f);
}

// Some drivers round twice from 2^31 up.
fn convert_u32_to_f32(x: u32) -> f32 {
  return select(f32(i32(x)), f32(i32((x >> 1u) | (x & 1u))) * 2.0f, x >= 0x80000000u);
}

// Only normal halves unpack the same way on every driver.
fn cast_f16_to_f32(bits: u32) -> f32 {
  let size = bits & 0x7fffu;
  let finite = select(unpack2x16float(size).x, f32(size) * 0x1p-24f, size < 0x400u);
  let magnitude = select(bitcast<u32>(finite), (size << 13u) | 0x7f800000u, size >= 0x7c00u);
  return bitcast<f32>(magnitude | ((bits & 0x8000u) << 16u));
}

// A driver may pack with any rounding, so it is given a value that is already rounded.
fn cast_f32_to_f16(x: f32) -> u32 {
  let size = magnitude_bits(x);
  let rounded = (size + 0xfffu + ((size >> 13u) & 1u)) & 0xffffe000u;
  let normal = pack2x16float(vec2f(bitcast<f32>(min(rounded, 0x477fe000u)), 0.0f));
  let subnormal = u32(round(bitcast<f32>(min(size, 0x38800000u)) * 0x1p24f));
  let finite = select(normal, subnormal, size < 0x38800000u);
  let magnitude = select(finite, select(0x7c00u, 0x7e00u, size > 0x7f800000u), size >= 0x477ff000u);
  return magnitude | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}
