// The core and AMD's instructions, as one library.
#include "../core/schedule.cpp"
#include "matrix.cpp"

namespace __sim {

const bool FLUSHES_SUBNORMALS = false;

static List<bool> released;  // by lane: whether a fence has come since its last barrier

u32 lane_number() { return machine.current->position; }

u32 permute(u32 byte_address, u32 value) { return exchange(~0ull, value, byte_address / 4 % machine.launch.subgroup); }

void release_memory() { released[machine.current->index] = true; }

void fenced_barrier() {
  if (!released[machine.current->index]) fail("missing wait", "reaches a barrier without a release fence before it");
  released[machine.current->index] = false;
  barrier(0, 0, true, false);
}

void begin_update(void* at, u32 size) { check(at, size, UPDATE); }

void end_update(bool changed) {
  if (changed) note_progress();
}

void begin_cluster() { released.reset(machine.lanes.size); }
void end_lane(Lane&) {}
void end_block(Block&) {}

}  // namespace __sim
