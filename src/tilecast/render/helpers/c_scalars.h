typedef __INT8_TYPE__ i8;

typedef __INT16_TYPE__ i16;

typedef int i32;

typedef long long i64;

typedef __UINT8_TYPE__ u8;

typedef __UINT16_TYPE__ u16;

typedef unsigned u32;

typedef unsigned long long u64;

typedef float f32;

typedef double f64;

typedef u16 f16;

typedef u16 bf16;

typedef u8 e4m3fn;

typedef u8 e5m2;

typedef u8 e4m3fnuz;

typedef u8 e5m2fnuz;

typedef u8 e8m0fnu;

typedef u8 e2m1fn;

typedef u8 i4;

typedef u8 u4;

typedef struct { float real, imaginary; } c64;

typedef struct { double real, imaginary; } c128;

extern int printf(const char *format, ...);

extern int fflush(void *stream);

static inline float f32_from_bits(u32 bits) { return (union { u32 bits; float value; }){bits}.value; }

static inline double f64_from_bits(u64 bits) { return (union { u64 bits; double value; }){bits}.value; }

static inline u32 bits_of_f32(float value) { return (union { float value; u32 bits; }){value}.bits; }

static inline u64 bits_of_f64(double value) { return (union { double value; u64 bits; }){value}.bits; }

static inline void prefetch(const void *address) { __builtin_prefetch(address); }

static inline void prefetch_for_later(const void *address) { __builtin_prefetch(address, 0, 2); }

static inline void *either(bool first, const void *a, const void *b) { return (void *)(first ? a : b); }

// Orders the stores that went around the cache before whatever tells another thread that they are done.
static inline void finish_streams(void) {
#if defined(__SSE2__)
  __builtin_ia32_sfence();
#endif
}

#define atomic_add(address, value) __atomic_fetch_add(address, value, __ATOMIC_SEQ_CST)

#define atomic_and(address, value) __atomic_fetch_and(address, value, __ATOMIC_SEQ_CST)

#define atomic_or(address, value) __atomic_fetch_or(address, value, __ATOMIC_SEQ_CST)

#define atomic_cas(address, expected, desired) __sync_val_compare_and_swap(address, expected, desired)
