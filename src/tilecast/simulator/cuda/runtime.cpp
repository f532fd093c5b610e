// The core and NVIDIA's instructions, as one library.
#include "warpgroup.cpp"

namespace __sim {

const bool FLUSHES_SUBNORMALS = false;

void begin_cluster() {
  reset_control();
  reset_memory_barriers();
  reset_copies();
  reset_products();
}

void end_lane(Lane& lane) {
  end_copies(lane);
  leave_cluster_barrier(lane);
}

void end_block(Block& block) {
  require_visits_over(block);
  require_whole_warpgroups(block);
}

}  // namespace __sim
