struct __align__(64) TensorMap {
  unsigned long long opaque[16];
};

template <int BLOCKS> static __device__ __forceinline__ int cluster_rank() { return (int)(blockIdx.x % BLOCKS); }

static __device__ __forceinline__ void cluster_barrier() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" : : : "memory");
}

template <int COUNT> static __device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(COUNT));
}

template <int COUNT> static __device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(COUNT));
}

static __device__ __forceinline__ void start_barrier(u64 *barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" : : "r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

static __device__ __forceinline__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" : : : "memory");
}

static __device__ __forceinline__ void arrive(u64 *barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" : : "r"(shared_address(barrier)) : "memory");
}

// Arrives at the same barrier in one block of the cluster.
static __device__ __forceinline__ void arrive_in_block(u64 *barrier, int rank) {
  asm volatile("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; "
               "mbarrier.arrive.shared::cluster.b64 _, [remote]; }"
               : : "r"(shared_address(barrier)), "r"(rank) : "memory");
}

static __device__ __forceinline__ void expect_bytes(u64 *barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               : : "r"(shared_address(barrier)), "r"(bytes) : "memory");
}

// Waits until the round with this parity has ended. The round before a barrier's first has parity 1.
static __device__ __forceinline__ void await_barrier(u64 *barrier, u32 parity) {
  u32 ended = 0;
  while (!ended)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(ended) : "r"(shared_address(barrier)), "r"(parity) : "memory");
}

// Shows this thread's writes to shared memory to the copy engine and the matrix unit.
static __device__ __forceinline__ void fence_for_engine() {
  asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
}

// Waits until all but the last LEFT of this thread's boxes have been read from shared memory.
template <int LEFT> static __device__ __forceinline__ void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" : : "n"(LEFT) : "memory");
}

// A swizzled matrix with rows of ROW bytes, in boxes BOX bytes apart. Adding 1 to the result moves 16 bytes on.
template <int ROW, int BOX> static __device__ __forceinline__ u64 describe_matrix(const void *start) {
  const u64 swizzle = ROW == 128 ? 1 : ROW == 64 ? 2 : 3;
  return swizzle << 62 | (u64)(8 * ROW / 16) << 32 | (u64)(BOX / 16) << 16 | (shared_address(start) & 0x3ffff) / 16;
}

static __device__ __forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" : : : "memory"); }

static __device__ __forceinline__ void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory");
}

template <int LEFT> static __device__ __forceinline__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(LEFT) : "memory");
}

// Two groups of 128 threads take turns, each waiting at a barrier of its own.
static __device__ __forceinline__ void take_turn(int group) {
  asm volatile("bar.sync %0, 256;" : : "r"(2 + group) : "memory");
}

static __device__ __forceinline__ void pass_turn(int group) {
  asm volatile("bar.arrive %0, 256;" : : "r"(3 - group) : "memory");
}

// One group of 128 threads waits until another has got ahead.
static __device__ __forceinline__ void await_leader() { asm volatile("bar.sync 4, 256;" : : : "memory"); }

static __device__ __forceinline__ void start_follower() { asm volatile("bar.arrive 4, 256;" : : : "memory"); }

// Gives `word`, since blockIdx.y is 0. ptxas would merge the two sides of a plain copy into one register, and write
// the next step's operand there while a product still reads it.
static __device__ __forceinline__ u32 overwrite(u32 old, u32 word) {
  asm volatile("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(old) : "r"(blockIdx.y), "r"(word) : "memory");
  return old;
}

// Stores nothing, since blockIdx.y is 0. But ptxas moves no wait above a store, nor the store above its value.
static __device__ __forceinline__ void hold_waits(float value) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p st.shared.f32 [%1], %0; }"
               :
               : "f"(value), "r"(blockIdx.y)
               : "memory");
}

// Keeps the compiler from moving uses of an accumulator across the start or the end of a product.
template <int COUNT> static __device__ __forceinline__ void pin(float *sums) {
#pragma unroll
  for (int e = 0; e < COUNT; e++) asm volatile("" : "+f"(sums[e]) : : "memory");
}

template <int COUNT> static __device__ __forceinline__ void pin(int *sums) {
#pragma unroll
  for (int e = 0; e < COUNT; e++) asm volatile("" : "+r"(sums[e]) : : "memory");
}
