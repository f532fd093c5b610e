// A vector may lie at any address, and may alias anything.
#define VECTOR(element, count) __attribute__((vector_size(count * sizeof(element)), aligned(1), may_alias))

#define INLINE __attribute__((always_inline, unused)) static inline

#define UNROLLED _Pragma("GCC unroll 16")

#define ROLLED _Pragma("GCC unroll 1")

#if LANES == 8 && defined(__AVX2__)
#define AVX2 1
#endif

#if LANES == 16 && defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define AVX512 1
#endif

#if LANES == 4 && defined(__aarch64__)
#define NEON 1
#endif

#define convert(type, vector) __builtin_convertvector(vector, type)

#define shuffle __builtin_shufflevector

// Subtracting zero, unlike adding it, keeps -0.0.
#define splat(type, scalar) ((__typeof__(((type){0})[0]))(scalar) - (type){0})

#define PIECES(whole_type, type) union { whole_type whole; type at[sizeof(whole_type) / sizeof(type)]; }

#define piece(type, vector, k) ((PIECES(__typeof__(vector), type)){vector}.at[k])

// gcc would compare vectors that fill several registers lane by lane.
#if defined(__clang__)
#define compare(type, a, relation, b) ((a) relation (b))
#else
#define compare(type, a, relation, b) __extension__({ \
  typedef __typeof__(((type){0})[0]) part_ __attribute__((vector_size(4 * LANES))); \
  const PIECES(type, part_) a_ = {a}, b_ = {b}; \
  PIECES(__typeof__(a_.whole < b_.whole), __typeof__(a_.at[0] < b_.at[0])) result_; \
  UNROLLED for (unsigned k_ = 0; k_ < sizeof(type) / sizeof(part_); k_++) \
    result_.at[k_] = a_.at[k_] relation b_.at[k_]; \
  result_.whole; \
})
#endif
