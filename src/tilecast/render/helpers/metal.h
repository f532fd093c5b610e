static inline float f32_from_bits(u32 bits) { return as_type<float>(bits); }

static inline u32 bits_of_f32(float x) { return as_type<uint>(x); }

static inline float abs_f32(float x) { return metal::fabs(x); }

static inline float ceil_f32(float x) { return metal::ceil(x); }

static inline float floor_f32(float x) { return metal::floor(x); }

static inline float round_f32(float x) { return metal::rint(x); }

static inline float trunc_f32(float x) { return metal::trunc(x); }

static inline float cos_f32(float x) { return metal::precise::cos(x); }

static inline float exp_f32(float x) { return metal::precise::exp(x); }

static inline float exp2_f32(float x) { return metal::precise::exp2(x); }

static inline float log_f32(float x) { return metal::precise::log(x); }

static inline float log2_f32(float x) { return metal::precise::log2(x); }

static inline float rsqrt_f32(float x) { return metal::precise::rsqrt(x); }

static inline float sin_f32(float x) { return metal::precise::sin(x); }

static inline float sqrt_f32(float x) { return metal::precise::sqrt(x); }

static inline float copysign_f32(float x, float sign) { return metal::copysign(x, sign); }

static inline float fma_f32(float a, float b, float c) { return metal::fma(a, b, c); }

// A row shares one reciprocal. The `fast::` functions are undefined on NaN and infinity, so none is used.
static inline float fast_divide_f32(float a, float b) {
  const float scale = metal::fabs(b) > 1e37f ? 0.25f : 1.0f;  // keeps the reciprocal from being flushed
  return a * scale * (1.0f / (b * scale));
}

// Metal leaves `%` undefined if an operand is negative.
static inline int modulo_i32(int a, int b) { return a - a / b * b; }

// Metal leaves `%` undefined if an operand is negative.
static inline long modulo_i64(long a, long b) { return a - a / b * b; }

static inline float cast_f16_to_f32(f16 x) { return (float)as_type<half>(x); }

static inline f16 cast_f32_to_f16(float x) { return as_type<ushort>((half)x); }

static inline float shuffle_xor_f32(float x, int lanes) { return metal::simd_shuffle_xor(x, (ushort)lanes); }

static inline u32 shuffle_xor_u32(u32 x, int lanes) { return metal::simd_shuffle_xor(x, (ushort)lanes); }

static inline u64 shuffle_xor_u64(u64 x, int lanes) {
  const u32 low = shuffle_xor_u32((u32)x, lanes), high = shuffle_xor_u32((u32)(x >> 32), lanes);
  return (u64)high << 32 | low;
}

static inline i32 atomic_add_i32(device i32 *address, i32 value) {
  return metal::atomic_fetch_add_explicit((device metal::atomic_int *)address, value, metal::memory_order_relaxed);
}

static inline u32 atomic_add_u32(device u32 *address, u32 value) {
  return metal::atomic_fetch_add_explicit((device metal::atomic_uint *)address, value, metal::memory_order_relaxed);
}

static inline float atomic_add_f32(device float *address, float value) {
  return metal::atomic_fetch_add_explicit((device metal::atomic_float *)address, value, metal::memory_order_relaxed);
}

static inline i32 atomic_max_i32(device i32 *address, i32 value) {
  return metal::atomic_fetch_max_explicit((device metal::atomic_int *)address, value, metal::memory_order_relaxed);
}

static inline u32 atomic_max_u32(device u32 *address, u32 value) {
  return metal::atomic_fetch_max_explicit((device metal::atomic_uint *)address, value, metal::memory_order_relaxed);
}

static inline i32 atomic_min_i32(device i32 *address, i32 value) {
  return metal::atomic_fetch_min_explicit((device metal::atomic_int *)address, value, metal::memory_order_relaxed);
}

static inline u32 atomic_min_u32(device u32 *address, u32 value) {
  return metal::atomic_fetch_min_explicit((device metal::atomic_uint *)address, value, metal::memory_order_relaxed);
}

static inline u32 atomic_and_u32(device u32 *address, u32 value) {
  return metal::atomic_fetch_and_explicit((device metal::atomic_uint *)address, value, metal::memory_order_relaxed);
}

static inline u32 atomic_or_u32(device u32 *address, u32 value) {
  return metal::atomic_fetch_or_explicit((device metal::atomic_uint *)address, value, metal::memory_order_relaxed);
}

// Other threadgroups' plain stores may stay unseen, however volatile the load. Atomic ones do not.
static inline uint load_coherent(device const void *address) {
  return metal::atomic_load_explicit((device metal::atomic_uint *)address, metal::memory_order_relaxed);
}

static inline void store_coherent(device void *address, uint bits) {
  metal::atomic_store_explicit((device metal::atomic_uint *)address, bits, metal::memory_order_relaxed);
}

// Metal has only the weak form, which may fail although the values are equal.
static inline u32 atomic_cas_u32(device u32 *address, u32 expected, u32 desired) {
  uint seen = expected;
  while (seen == expected) {
    if (metal::atomic_compare_exchange_weak_explicit((device metal::atomic_uint *)address, &seen, desired,
                                                     metal::memory_order_relaxed, metal::memory_order_relaxed))
      break;
  }
  return seen;
}

static inline i32 atomic_cas_i32(device i32 *address, i32 expected, i32 desired) {
  return (i32)atomic_cas_u32((device u32 *)address, (u32)expected, (u32)desired);
}

// Each thread holds two neighbours in one row of an 8x8 matrix.
template <typename T> static inline metal::simdgroup_matrix<T, 8, 8> fragment_of(T first, T second) {
  metal::simdgroup_matrix<T, 8, 8> matrix;
  matrix.thread_elements()[0] = first;
  matrix.thread_elements()[1] = second;
  return matrix;
}

static inline metal::simdgroup_float8x8 fragment_f32(thread const float *pair) { return fragment_of(pair[0], pair[1]); }

static inline metal::simdgroup_half8x8 fragment_f16(thread const u32 *pair) {
  return fragment_of(as_type<half>((ushort)*pair), as_type<half>((ushort)(*pair >> 16)));
}

static inline metal::simdgroup_bfloat8x8 fragment_bf16(thread const u32 *pair) {
  return fragment_of(as_type<bfloat>((ushort)*pair), as_type<bfloat>((ushort)(*pair >> 16)));
}

template <typename Sum, typename Stored, typename Matrix>
static inline void multiply_accumulate(thread Stored *pair, Matrix a, Matrix b) {
  metal::simdgroup_matrix<Sum, 8, 8> sums = fragment_of(as_type<Sum>(pair[0]), as_type<Sum>(pair[1]));
  metal::simdgroup_multiply_accumulate(sums, a, b, sums);
  const Sum first = sums.thread_elements()[0], second = sums.thread_elements()[1];
  pair[0] = as_type<Stored>(first);
  pair[1] = as_type<Stored>(second);
}
