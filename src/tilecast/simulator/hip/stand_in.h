// What clang gives every HIP kernel, for a host compiler.
#pragma once
#include "instructions.h"

#ifndef __clang__
#error "simulating HIP needs clang's vector types: unset TILECAST_CC, or name clang in it"
#endif

#define __global__
#define __device__
#define __host__
#define __shared__
#define __constant__
#define __forceinline__ inline
#define amdgpu_flat_work_group_size(...) used
#define amdgpu_waves_per_eu(...) used
#define printf __sim::print
#define __builtin_trap __sim::trap

#define __builtin_amdgcn_workitem_id_x() (__sim::place().thread)
#define __builtin_amdgcn_workgroup_id_x() (__sim::place().block)
#define __builtin_amdgcn_workgroup_size_x() (__sim::place().threads)
#define __builtin_amdgcn_grid_size_x() (__sim::place().blocks * __sim::place().threads)
#define __builtin_amdgcn_fence(order, ...) (order == __ATOMIC_ACQUIRE ? (void)0 : __sim::release_memory())
#define __builtin_amdgcn_s_barrier __sim::fenced_barrier
#define __builtin_amdgcn_ds_bpermute (int)__sim::permute
#define __builtin_amdgcn_mbcnt_lo(mask, start) (start + __sim::lanes_before(mask, 0))
#define __builtin_amdgcn_mbcnt_hi(mask, start) (start + __sim::lanes_before(mask, 32))

// The approximate instructions flush subnormals.
#define __builtin_amdgcn_exp2f(x) __sim::flushed(__builtin_exp2f(x))
#define __builtin_amdgcn_logf(x) __builtin_log2f(__sim::flushed(x))
#define __builtin_amdgcn_rcpf(x) __sim::flushed(1.0f / __sim::flushed(x))
#define __builtin_amdgcn_rsqf(x) (1.0f / __builtin_sqrtf(__sim::flushed(x)))
#define __builtin_amdgcn_sqrtf(x) __builtin_sqrtf(__sim::flushed(x))
#define __builtin_amdgcn_fmed3f(x, low, high) __sim::lesser(__sim::greater(x, low), high)
#define __builtin_fmaxf __sim::greater
#define __builtin_fminf __sim::lesser

#define __SIM_UPDATE(at, value, next) __sim::update(at, value, [](auto old, auto operand) { return next; })
#define __hip_atomic_fetch_add(at, value, ...) __SIM_UPDATE(at, value, old + operand)
#define __hip_atomic_fetch_max(at, value, ...) __SIM_UPDATE(at, value, old < operand ? operand : old)
#define __hip_atomic_fetch_min(at, value, ...) __SIM_UPDATE(at, value, operand < old ? operand : old)
#define __hip_atomic_fetch_and(at, value, ...) __SIM_UPDATE(at, value, old & operand)
#define __hip_atomic_fetch_or(at, value, ...) __SIM_UPDATE(at, value, old | operand)
#define __hip_atomic_compare_exchange_strong(at, expected, value, ...) __sim::compare_exchange(at, expected, value)

namespace __sim {

inline u32 lanes_before(u32 mask, u32 first) {
  return __builtin_popcountll((u64)mask << first & ((1ull << lane_number()) - 1));
}

inline float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }

// Unlike the C library's, these put -0 below +0.
inline float greater(float a, float b) { return a > b || b != b || (a == b && __builtin_signbit(b)) ? a : b; }
inline float lesser(float a, float b) { return -greater(-a, -b); }

template <class T, class Next> __attribute__((no_sanitize("thread"))) T update(T* at, T operand, Next next) {
  begin_update(at, sizeof(T));
  const T old = *at, result = next(old, operand);
  *at = result;
  end_update(result != old);
  return old;
}

template <class T> bool compare_exchange(T* at, T* expected, T desired) {
  const T wanted = *expected;
  *expected = update(at, desired, [=](T old, T operand) { return old == wanted ? operand : old; });
  return *expected == wanted;
}

// A builtin takes values of exactly the sizes that its instruction wants.
template <class D, int A_WORDS, int B_WORDS, int C_WORDS, class A, class B, class C, class Scale = int>
D matrix_builtin(Product product, const A& a, const B& b, const C& c, Scale a_scale = 0, Scale b_scale = 0) {
  static_assert(sizeof a == 4 * A_WORDS && sizeof b == 4 * B_WORDS && sizeof c == 4 * C_WORDS, "an operand's size");
  D d;
  __builtin_memcpy(&d, &c, sizeof d);
  multiply(product, {&d, &a, &b, &c, &a_scale, &b_scale});
  return d;
}

template <class T> T value_of_type(T);
template <class T, int N> using Vector = T __attribute__((ext_vector_type(N)));

}  // namespace __sim

#include "../core/kernel.h"
