static __device__ __forceinline__ float cast_f16_to_f32(f16 x) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x));
  return result;
}

static __device__ __forceinline__ f16 cast_f32_to_f16(float x) {
  f16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(x));
  return result;
}

static __device__ __forceinline__ bf16 cast_f32_to_bf16(float x) {
  bf16 result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result) : "f"(x));
  return result;
}

static __device__ __forceinline__ f16 cast_e4m3fn_to_f16(e4m3fn x) {
  u32 result;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(result) : "h"((u16)x));
  return (f16)result;
}

static __device__ __forceinline__ e4m3fn saturate_f32_to_e4m3fn(float x) {
  u16 result;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(result) : "f"(0.0f), "f"(x));
  return (e4m3fn)result;
}

static __device__ __forceinline__ e5m2 saturate_f32_to_e5m2(float x) {
  u16 result;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(result) : "f"(0.0f), "f"(x));
  return (e5m2)result;
}

// The hardware always saturates. The code after the largest is NaN.
static __device__ __forceinline__ e4m3fn cast_f32_to_e4m3fn(float x) {
  return (e4m3fn)(saturate_f32_to_e4m3fn(x) + (fabsf(x) > 464.0f));
}

// The hardware always saturates. The code after the largest is infinity.
static __device__ __forceinline__ e5m2 cast_f32_to_e5m2(float x) {
  return (e5m2)(saturate_f32_to_e5m2(x) + (fabsf(x) >= 61440.0f));
}

static __device__ __forceinline__ i32 cast_f32_to_i32(float x) {
  i32 result;
  asm("cvt.rzi.s32.f32 %0, %1;" : "=r"(result) : "f"(x));
  return result;
}

static __device__ __forceinline__ u32 cast_f32_to_u32(float x) {
  u32 result;
  asm("cvt.rzi.u32.f32 %0, %1;" : "=r"(result) : "f"(x));
  return result;
}

// With 64 bits on either side, cvt takes NaN to the top bit.
static __device__ __forceinline__ i64 cast_f32_to_i64(float x) {
  i64 result;
  asm("cvt.rzi.s64.f32 %0, %1;" : "=l"(result) : "f"(x));
  return x == x ? result : 0;
}

// With 64 bits on either side, cvt takes NaN to the top bit.
static __device__ __forceinline__ u64 cast_f32_to_u64(float x) {
  u64 result;
  asm("cvt.rzi.u64.f32 %0, %1;" : "=l"(result) : "f"(x));
  return x == x ? result : 0;
}

// With 64 bits on either side, cvt takes NaN to the top bit.
static __device__ __forceinline__ i32 cast_f64_to_i32(double x) {
  i32 result;
  asm("cvt.rzi.s32.f64 %0, %1;" : "=r"(result) : "d"(x));
  return x == x ? result : 0;
}

// With 64 bits on either side, cvt takes NaN to the top bit.
static __device__ __forceinline__ u32 cast_f64_to_u32(double x) {
  u32 result;
  asm("cvt.rzi.u32.f64 %0, %1;" : "=r"(result) : "d"(x));
  return x == x ? result : 0;
}

// With 64 bits on either side, cvt takes NaN to the top bit.
static __device__ __forceinline__ i64 cast_f64_to_i64(double x) {
  i64 result;
  asm("cvt.rzi.s64.f64 %0, %1;" : "=l"(result) : "d"(x));
  return x == x ? result : 0;
}

// With 64 bits on either side, cvt takes NaN to the top bit.
static __device__ __forceinline__ u64 cast_f64_to_u64(double x) {
  u64 result;
  asm("cvt.rzi.u64.f64 %0, %1;" : "=l"(result) : "d"(x));
  return x == x ? result : 0;
}

static __device__ __forceinline__ f16 add_f16(f16 a, f16 b) {
  f16 result;
  asm("add.rn.f16 %0, %1, %2;" : "=h"(result) : "h"(a), "h"(b));
  return result;
}

static __device__ __forceinline__ f16 subtract_f16(f16 a, f16 b) {
  f16 result;
  asm("sub.rn.f16 %0, %1, %2;" : "=h"(result) : "h"(a), "h"(b));
  return result;
}

static __device__ __forceinline__ f16 multiply_f16(f16 a, f16 b) {
  f16 result;
  asm("mul.rn.f16 %0, %1, %2;" : "=h"(result) : "h"(a), "h"(b));
  return result;
}

static __device__ __forceinline__ f16 fma_f16(f16 a, f16 b, f16 c) {
  f16 result;
  asm("fma.rn.f16 %0, %1, %2, %3;" : "=h"(result) : "h"(a), "h"(b), "h"(c));
  return result;
}

static __device__ __forceinline__ bf16 add_bf16(bf16 a, bf16 b) {
  bf16 result;
  asm("add.rn.bf16 %0, %1, %2;" : "=h"(result) : "h"(a), "h"(b));
  return result;
}

static __device__ __forceinline__ bf16 subtract_bf16(bf16 a, bf16 b) {
  bf16 result;
  asm("sub.rn.bf16 %0, %1, %2;" : "=h"(result) : "h"(a), "h"(b));
  return result;
}

static __device__ __forceinline__ bf16 multiply_bf16(bf16 a, bf16 b) {
  bf16 result;
  asm("mul.rn.bf16 %0, %1, %2;" : "=h"(result) : "h"(a), "h"(b));
  return result;
}

static __device__ __forceinline__ bf16 fma_bf16(bf16 a, bf16 b, bf16 c) {
  bf16 result;
  asm("fma.rn.bf16 %0, %1, %2, %3;" : "=h"(result) : "h"(a), "h"(b), "h"(c));
  return result;
}

static __device__ __forceinline__ f16 maximum_f16(f16 a, f16 b) {
  f16 result;
  asm("max.NaN.f16 %0, %1, %2;" : "=h"(result) : "h"(a), "h"(b));
  return result;
}

static __device__ __forceinline__ f16 minimum_f16(f16 a, f16 b) {
  f16 result;
  asm("min.NaN.f16 %0, %1, %2;" : "=h"(result) : "h"(a), "h"(b));
  return result;
}

static __device__ __forceinline__ bf16 maximum_bf16(bf16 a, bf16 b) {
  bf16 result;
  asm("max.NaN.bf16 %0, %1, %2;" : "=h"(result) : "h"(a), "h"(b));
  return result;
}

static __device__ __forceinline__ bf16 minimum_bf16(bf16 a, bf16 b) {
  bf16 result;
  asm("min.NaN.bf16 %0, %1, %2;" : "=h"(result) : "h"(a), "h"(b));
  return result;
}

static __device__ __forceinline__ float maximum_f32(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

static __device__ __forceinline__ float minimum_f32(float a, float b) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

// From 1.5 * 2^23 on, a float's last place counts ones. Converting a byte takes four times as long as this.
static __device__ __forceinline__ float cast_i8_to_f32(i8 x) { return __uint_as_float(0x4b400000 + x) - 12582912.0f; }

static __device__ __forceinline__ float cast_u8_to_f32(u8 x) { return __uint_as_float(0x4b400000 + x) - 12582912.0f; }

// Within 2 ulp. IEEE division takes a slow path whenever an operand is tiny or huge.
static __device__ __forceinline__ float divide_f32(float a, float b) {
  float result;
  asm("div.full.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

static __device__ __forceinline__ float fma_f32(float a, float b, float c) { return fmaf(a, b, c); }

static __device__ __forceinline__ float abs_f32(float x) { return fabsf(x); }

static __device__ __forceinline__ float acos_f32(float x) { return acosf(x); }

static __device__ __forceinline__ float asin_f32(float x) { return asinf(x); }

static __device__ __forceinline__ float asinh_f32(float x) { return asinhf(x); }

static __device__ __forceinline__ float atan_f32(float x) { return atanf(x); }

static __device__ __forceinline__ float atanh_f32(float x) { return atanhf(x); }

static __device__ __forceinline__ float ceil_f32(float x) { return ceilf(x); }

static __device__ __forceinline__ float cos_f32(float x) { return cosf(x); }

static __device__ __forceinline__ float cosh_f32(float x) { return coshf(x); }

static __device__ __forceinline__ float erf_f32(float x) { return erff(x); }

static __device__ __forceinline__ float exp_f32(float x) { return expf(x); }

static __device__ __forceinline__ float exp2_f32(float x) { return exp2f(x); }

static __device__ __forceinline__ float expm1_f32(float x) { return expm1f(x); }

static __device__ __forceinline__ float floor_f32(float x) { return floorf(x); }

static __device__ __forceinline__ float log_f32(float x) { return logf(x); }

static __device__ __forceinline__ float log10_f32(float x) { return log10f(x); }

static __device__ __forceinline__ float log1p_f32(float x) { return log1pf(x); }

static __device__ __forceinline__ float log2_f32(float x) { return log2f(x); }

static __device__ __forceinline__ float round_f32(float x) { return rintf(x); }

static __device__ __forceinline__ float rsqrt_f32(float x) { return rsqrtf(x); }

static __device__ __forceinline__ float sin_f32(float x) { return sinf(x); }

static __device__ __forceinline__ float sinh_f32(float x) { return sinhf(x); }

static __device__ __forceinline__ float sqrt_f32(float x) { return sqrtf(x); }

static __device__ __forceinline__ float tanh_f32(float x) { return tanhf(x); }

static __device__ __forceinline__ float trunc_f32(float x) { return truncf(x); }

static __device__ __forceinline__ float atan2_f32(float a, float b) { return atan2f(a, b); }

static __device__ __forceinline__ float copysign_f32(float a, float b) { return copysignf(a, b); }

static __device__ __forceinline__ float hypot_f32(float a, float b) { return hypotf(a, b); }

static __device__ __forceinline__ double fma_f64(double a, double b, double c) { return fma(a, b, c); }

static __device__ __forceinline__ double abs_f64(double x) { return fabs(x); }

static __device__ __forceinline__ double acos_f64(double x) { return acos(x); }

static __device__ __forceinline__ double acosh_f64(double x) { return acosh(x); }

static __device__ __forceinline__ double asin_f64(double x) { return asin(x); }

static __device__ __forceinline__ double asinh_f64(double x) { return asinh(x); }

static __device__ __forceinline__ double atan_f64(double x) { return atan(x); }

static __device__ __forceinline__ double atanh_f64(double x) { return atanh(x); }

static __device__ __forceinline__ double ceil_f64(double x) { return ceil(x); }

static __device__ __forceinline__ double cos_f64(double x) { return cos(x); }

static __device__ __forceinline__ double cosh_f64(double x) { return cosh(x); }

static __device__ __forceinline__ double erf_f64(double x) { return erf(x); }

static __device__ __forceinline__ double exp_f64(double x) { return exp(x); }

static __device__ __forceinline__ double exp2_f64(double x) { return exp2(x); }

static __device__ __forceinline__ double expm1_f64(double x) { return expm1(x); }

static __device__ __forceinline__ double floor_f64(double x) { return floor(x); }

static __device__ __forceinline__ double log_f64(double x) { return log(x); }

static __device__ __forceinline__ double log10_f64(double x) { return log10(x); }

static __device__ __forceinline__ double log1p_f64(double x) { return log1p(x); }

static __device__ __forceinline__ double log2_f64(double x) { return log2(x); }

static __device__ __forceinline__ double round_f64(double x) { return rint(x); }

static __device__ __forceinline__ double rsqrt_f64(double x) { return rsqrt(x); }

static __device__ __forceinline__ double sin_f64(double x) { return sin(x); }

static __device__ __forceinline__ double sinh_f64(double x) { return sinh(x); }

static __device__ __forceinline__ double sqrt_f64(double x) { return sqrt(x); }

static __device__ __forceinline__ double tan_f64(double x) { return tan(x); }

static __device__ __forceinline__ double tanh_f64(double x) { return tanh(x); }

static __device__ __forceinline__ double trunc_f64(double x) { return trunc(x); }

static __device__ __forceinline__ double atan2_f64(double a, double b) { return atan2(a, b); }

static __device__ __forceinline__ double copysign_f64(double a, double b) { return copysign(a, b); }

static __device__ __forceinline__ double hypot_f64(double a, double b) { return hypot(a, b); }

static __device__ __forceinline__ double pow_f64(double a, double b) { return pow(a, b); }

static __device__ __forceinline__ float fast_exp2_f32(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

static __device__ __forceinline__ float fast_log2_f32(float x) {
  float result;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

static __device__ __forceinline__ float fast_reciprocal_f32(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

static __device__ __forceinline__ float fast_rsqrt_f32(float x) {
  float result;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

static __device__ __forceinline__ float fast_sqrt_f32(float x) {
  float result;
  asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

static __device__ __forceinline__ float fast_sin_f32(float x) {
  float result;
  asm("sin.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

static __device__ __forceinline__ float fast_cos_f32(float x) {
  float result;
  asm("cos.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

static __device__ __forceinline__ float fast_tanh_f32(float x) {
  float result;
  asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

static __device__ __forceinline__ float fast_exp_f32(float x) { return fast_exp2_f32(x * 1.44269504f); }

static __device__ __forceinline__ float fast_log_f32(float x) { return fast_log2_f32(x) * 0.693147181f; }

static __device__ __forceinline__ float fast_sigmoid_f32(float x) {
  return fast_reciprocal_f32(1.0f + fast_exp_f32(-x));
}

// One correction of the quotient makes up for the reciprocal, and for the rounding of the sum.
static __device__ __forceinline__ float sigmoid_f32(float x) {
  const float small = expf(-fabsf(x)), top = x < 0.0f ? small : 1.0f;
  const float reciprocal = fast_reciprocal_f32(1.0f + small), guess = top * reciprocal;
  return fmaf(fmaf(-small, guess, top - guess), reciprocal, guess);
}

// A row shares one reciprocal. It is not flushed, or infinity over a huge number would be NaN.
static __device__ __forceinline__ float fast_divide_f32(float a, float b) {
  float reciprocal;
  asm("rcp.approx.f32 %0, %1;" : "=f"(reciprocal) : "f"(b));
  return a * reciprocal;
}

// The approximations are far closer than the last place of a 16-bit result. Only bfloat16 can see a flushed subnormal.
static __device__ __forceinline__ f16 exp_f16(f16 x) { return cast_f32_to_f16(fast_exp_f32(cast_f16_to_f32(x))); }

static __device__ __forceinline__ f16 sigmoid_f16(f16 x) {
  return cast_f32_to_f16(fast_sigmoid_f32(cast_f16_to_f32(x)));
}

static __device__ __forceinline__ bf16 exp_bf16(bf16 x) {
  return cast_f32_to_bf16(exp2f(__uint_as_float((u32)x << 16) * 1.44269504f));
}

static __device__ __forceinline__ bf16 sigmoid_bf16(bf16 x) {
  const float wide = __uint_as_float((u32)x << 16), small = exp2f(fabsf(wide) * -1.44269504f);
  return cast_f32_to_bf16((wide < 0.0f ? small : 1.0f) * fast_reciprocal_f32(1.0f + small));
}

// tanh.approx has 11 good bits, and bfloat16 keeps 8.
static __device__ __forceinline__ bf16 tanh_bf16(bf16 x) {
  return cast_f32_to_bf16(fast_tanh_f32(__uint_as_float((u32)x << 16)));
}
