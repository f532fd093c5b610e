// Declares Metal's library in C++ for OpenCL, whose compiler checks address spaces as Metal's does.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define device __global
#define thread __private
#define threadgroup __local

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef __SIZE_TYPE__ size_t;
#define VECTORS(T) typedef T T##2 __attribute__((ext_vector_type(2))), T##4 __attribute__((ext_vector_type(4)));
VECTORS(int) VECTORS(uint) VECTORS(long) VECTORS(ulong) VECTORS(float)
typedef short bfloat;

template <class To, class From> To as_type(From value) {
  static_assert(sizeof(To) == sizeof(From), "as_type keeps the size");
  return To();
}

namespace metal {
float fabs(float), ceil(float), floor(float), rint(float), trunc(float), copysign(float, float);
float fma(float, float, float);
namespace precise {
float cos(float), exp(float), exp2(float), log(float), log2(float), rsqrt(float), sin(float), sqrt(float);
}
#define EXTREMA(T) T min(T, T), max(T, T);
EXTREMA(int) EXTREMA(uint) EXTREMA(long) EXTREMA(ulong)

namespace mem_flags {
enum { mem_device = 1, mem_threadgroup = 2 };
}
void threadgroup_barrier(int);
float simd_shuffle_xor(float, ushort);
uint simd_shuffle_xor(uint, ushort);

enum memory_order { memory_order_relaxed };
#define UPDATE(name, T) T atomic_fetch_##name##_explicit(device atomic_##T *, T, memory_order);
struct atomic_int;
struct atomic_uint;
struct atomic_float;
UPDATE(add, int) UPDATE(add, uint) UPDATE(add, float) UPDATE(and, uint) UPDATE(or, uint)
UPDATE(max, int) UPDATE(max, uint) UPDATE(min, int) UPDATE(min, uint)
uint atomic_load_explicit(device atomic_uint *, memory_order);
void atomic_store_explicit(device atomic_uint *, uint, memory_order);
bool atomic_compare_exchange_weak_explicit(device atomic_uint *, thread uint *, uint, memory_order, memory_order);

template <class T, int, int> struct simdgroup_matrix {
  thread T *thread_elements();
};
typedef simdgroup_matrix<float, 8, 8> simdgroup_float8x8;
typedef simdgroup_matrix<half, 8, 8> simdgroup_half8x8;
typedef simdgroup_matrix<bfloat, 8, 8> simdgroup_bfloat8x8;
template <class Matrix, class T> void simdgroup_load(thread Matrix &, device const T *, ulong);
template <class Sums, class Matrix> void simdgroup_multiply_accumulate(thread Sums &, Matrix, Matrix, Sums);
}  // namespace metal
