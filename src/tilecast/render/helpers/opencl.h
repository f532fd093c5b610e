static inline float f32_from_bits(u32 bits) { return as_float(bits); }

static inline u32 bits_of_f32(float x) { return as_uint(x); }

static inline float abs_f32(float x) { return fabs(x); }

static inline float ceil_f32(float x) { return ceil(x); }

static inline float floor_f32(float x) { return floor(x); }

static inline float round_f32(float x) { return rint(x); }

static inline float trunc_f32(float x) { return trunc(x); }

static inline float exp_f32(float x) { return exp(x); }

static inline float exp2_f32(float x) { return exp2(x); }

static inline float log_f32(float x) { return log(x); }

static inline float log2_f32(float x) { return log2(x); }

static inline float rsqrt_f32(float x) { return rsqrt(x); }

static inline float copysign_f32(float x, float sign) { return copysign(x, sign); }

static inline float fma_f32(float a, float b, float c) { return fma(a, b, c); }

static inline double f64_from_bits(u64 bits) { return as_double(bits); }

static inline u64 bits_of_f64(double x) { return as_ulong(x); }

static inline double abs_f64(double x) { return fabs(x); }

static inline double ceil_f64(double x) { return ceil(x); }

static inline double floor_f64(double x) { return floor(x); }

static inline double round_f64(double x) { return rint(x); }

static inline double trunc_f64(double x) { return trunc(x); }

static inline double sqrt_f64(double x) { return sqrt(x); }

static inline double copysign_f64(double x, double sign) { return copysign(x, sign); }

static inline double fma_f64(double a, double b, double c) { return fma(a, b, c); }

static inline float divide_f32(float a, float b) { return a / b; }

// OpenCL allows a quotient 2.5 ulp. Its exact remainder brings it within one, and then picks the nearer neighbour.
static inline float rounded_divide_f32(float a, float b) {
  const float size = fabs(a), scale = size < 0x1p-80f ? 0x1p64f : 1.0f, top = size * scale, bottom = fabs(b) * scale;
  const float rough = divide_f32(size, fabs(b)), close = rough + divide_f32(fma(-rough, bottom, top), bottom);
  const float rest = fma(-close, bottom, top), other = as_float(as_int(close) + (rest > 0.0f ? 1 : -1));
  const float nearer = fabs(fma(-other, bottom, top)) < fabs(rest) ? other : close;
  return as_float(as_int(isfinite(close) ? nearer : rough) | ((as_int(a) ^ as_int(b)) & INT_MIN));
}

// A root is allowed 3 ulp. The correctly rounded one is the r for which r * below(r) < square <= r * above(r).
static inline float sqrt_f32(float x) {
  const bool tiny = x < 0x1p-80f;
  const float square = tiny ? x * 0x1p80f : x, rough = sqrt(square);
  const float close = rough + divide_f32(fma(-rough, rough, square), rough + rough);
  const float below = as_float(as_int(close) - 1), above = as_float(as_int(close) + 1);
  const float root = fma(-close, above, square) > 0.0f ? above : fma(-close, below, square) > 0.0f ? close : below;
  return (isfinite(close) ? root : rough) * (tiny ? 0x1p-40f : 1.0f);
}

static inline float fast_sqrt_f32(float x) { return sqrt(x); }

// A row shares one reciprocal.
static inline float fast_divide_f32(float a, float b) {
  const float scale = fabs(b) > 1e37f ? 0.25f : 1.0f;  // keeps the reciprocal from being flushed
  return a * scale * (1.0f / (b * scale));
}

static inline float cast_f16_to_f32(f16 x) { return vload_half(0, (const half *)&x); }

static inline f16 cast_f32_to_f16(float x) {
  f16 bits;
  vstore_half_rte(x, 0, (half *)&bits);
  return bits;
}

static inline f16 add_f16(f16 a, f16 b) {
#pragma OPENCL FP_CONTRACT OFF
  return as_ushort((half)(as_half(a) + as_half(b)));
}

static inline u32 add_f16x2(u32 a, u32 b) {
#pragma OPENCL FP_CONTRACT OFF
  return as_uint((half2)(as_half2(a) + as_half2(b)));
}

static inline f16 subtract_f16(f16 a, f16 b) {
#pragma OPENCL FP_CONTRACT OFF
  return as_ushort((half)(as_half(a) - as_half(b)));
}

static inline u32 subtract_f16x2(u32 a, u32 b) {
#pragma OPENCL FP_CONTRACT OFF
  return as_uint((half2)(as_half2(a) - as_half2(b)));
}

static inline f16 multiply_f16(f16 a, f16 b) {
#pragma OPENCL FP_CONTRACT OFF
  return as_ushort((half)(as_half(a) * as_half(b)));
}

static inline u32 multiply_f16x2(u32 a, u32 b) {
#pragma OPENCL FP_CONTRACT OFF
  return as_uint((half2)(as_half2(a) * as_half2(b)));
}

static inline i32 atomic_add_i32(__global i32 *address, i32 value) { return atomic_add(address, value); }

static inline u32 atomic_add_u32(__global u32 *address, u32 value) { return atomic_add(address, value); }

static inline u64 atomic_add_u64(__global u64 *address, u64 value) { return atom_add(address, value); }

static inline i32 atomic_max_i32(__global i32 *address, i32 value) { return atomic_max(address, value); }

static inline u32 atomic_max_u32(__global u32 *address, u32 value) { return atomic_max(address, value); }

static inline i32 atomic_min_i32(__global i32 *address, i32 value) { return atomic_min(address, value); }

static inline u32 atomic_min_u32(__global u32 *address, u32 value) { return atomic_min(address, value); }

static inline u32 atomic_and_u32(__global u32 *address, u32 value) { return atomic_and(address, value); }

static inline u32 atomic_or_u32(__global u32 *address, u32 value) { return atomic_or(address, value); }

static inline i32 atomic_cas_i32(__global i32 *address, i32 expected, i32 desired) {
  return atomic_cmpxchg(address, expected, desired);
}

static inline u32 atomic_cas_u32(__global u32 *address, u32 expected, u32 desired) {
  return atomic_cmpxchg(address, expected, desired);
}

static inline u64 atomic_cas_u64(__global u64 *address, u64 expected, u64 desired) {
  return atom_cmpxchg(address, expected, desired);
}

__constant sampler_t nearest_texel = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;

// An image holds a row of its array in each of its own rows, four elements to a texel.
static inline float4 read_f32x4(__read_only image2d_t image, int row, int column) {
  return read_imagef(image, nearest_texel, (int2)(column >> 2, row));
}

static inline float2 read_f32x2(__read_only image2d_t image, int row, int column) {
  const float4 texel = read_f32x4(image, row, column);
  return column & 2 ? texel.hi : texel.lo;
}

static inline float read_f32(__read_only image2d_t image, int row, int column) {
  const float2 pair = read_f32x2(image, row, column);
  return column & 1 ? pair.y : pair.x;
}

static inline void write_f32x4(__write_only image2d_t image, int row, int column, float4 texel) {
  write_imagef(image, (int2)(column >> 2, row), texel);
}

static inline uint2 read_f16x4(__read_only image2d_t image, int row, int column) {
  uint2 bits;
  vstore_half4_rte(read_f32x4(image, row, column), 0, (half *)&bits);
  return bits;
}

static inline u32 read_f16x2(__read_only image2d_t image, int row, int column) {
  const uint2 texel = read_f16x4(image, row, column);
  return column & 2 ? texel.y : texel.x;
}

static inline f16 read_f16(__read_only image2d_t image, int row, int column) {
  return (f16)(read_f16x2(image, row, column) >> (column & 1) * 16);
}

static inline void write_f16x4(__write_only image2d_t image, int row, int column, uint2 bits) {
  write_f32x4(image, row, column, vload_half4(0, (const half *)&bits));
}

static inline uint2 read_halves(__read_only image2d_t image, int row, int column) {
  return as_uint2(read_imageh(image, nearest_texel, (int2)(column >> 2, row)));
}

static inline void write_halves(__write_only image2d_t image, int row, int column, uint2 bits) {
  write_imageh(image, (int2)(column >> 2, row), as_half4(bits));
}
