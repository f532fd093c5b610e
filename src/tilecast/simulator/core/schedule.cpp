// Runs the clusters of a launch one after another, and the lanes of a cluster in turn.
#include "barriers.cpp"
#include "fibers.cpp"
#include "memory.cpp"

namespace __sim {

enum Status { RUNNING, FINISHED, FAULTED };

constexpr u32 TURNS_A_SLICE = 1 << 16, SPINS_A_SLICE = 64, SLICES_A_VISIT = 1 << 14;
constexpr u32 MOST_SPINS = 1 << 25, MOST_IDLE_ROUNDS = 16;

static List<u8*> lane_stacks;
static Lane *first_ready, *last_ready;
static void* scheduler_stack;
static Status status;
static u32 next_block, turns;

Place place() {
  const Launch& launch = machine.launch;
  const Lane& lane = *machine.current;
  return {lane.thread, launch.threads, lane.block->index, launch.blocks, lane.block->rank, launch.cluster};
}

void wake(Lane& lane) {
  lane.state = State::ready;
  lane.next = nullptr;
  (first_ready ? last_ready->next : first_ready) = &lane;
  last_ready = &lane;
}

static void leave() {
  settle_writes();
  switch_stack(&machine.current->stack_pointer, scheduler_stack);
}

// The caller has set the lane's site.
void suspend(State state, const char* what, u64 subject, void (*explain)(const Lane&)) {
  Lane& lane = *machine.current;
  lane.state = state, lane.waits_at = what, lane.subject = subject, lane.explain = explain;
  leave();
}

void halt() {
  status = FAULTED;
  switch_stack(&machine.current->stack_pointer, scheduler_stack);
  __builtin_unreachable();
}

void count_turn() {
  if (++turns % TURNS_A_SLICE == 0) wake(*machine.current), leave();
}

// A `while` loop may be waiting for another lane, so it gives way often.
void count_spin() {
  if (++machine.spins % SPINS_A_SLICE) return;
  if (machine.spins >= MOST_SPINS)
    fail("deadlock",
         "is in a loop that has turned %u times while global memory stayed the same (a block cannot wait for a later "
         "one)",
         MOST_SPINS);
  wake(*machine.current), leave();
}

static void run_lane() {
  machine.launch.entry(machine.launch.arguments);
  Lane& lane = *machine.current;
  settle_writes();
  lane.state = State::exited;
  machine.running--;
  end_lane(lane);
  if (--lane.block->running == 0) end_block(*lane.block);
  note_progress();
  leave();
}

static void start_cluster() {
  const Launch& launch = machine.launch;
  const u32 subgroups = (launch.threads + launch.subgroup - 1) / launch.subgroup,
            lanes = launch.cluster * launch.threads;
  machine.blocks.reset(launch.cluster);
  machine.subgroups.reset(launch.cluster * subgroups);
  machine.lanes.reset(lanes);
  machine.running = lanes;
  machine.first_spare_agent = lanes + 2 * machine.subgroups.size;
  machine.spare_agents = SPARE_AGENTS * launch.cluster;
  machine.agents = machine.first_spare_agent + machine.spare_agents;
  note_progress();
  reset_clocks();
  reset_shadow();
  while (lane_stacks.size < lanes) lane_stacks.push((u8*)malloc(STACK_BYTES));

  Clock* beginning = new_clock();
  for (Lane& lane : machine.lanes) {
    lane.index = &lane - machine.lanes.items;
    lane.thread = lane.index % launch.threads;
    lane.position = lane.thread % launch.subgroup;
    const u32 rank = lane.index / launch.threads, subgroup = rank * subgroups + lane.thread / launch.subgroup;
    lane.block = &machine.blocks[rank];
    lane.subgroup = &machine.subgroups[subgroup];
    if (lane.thread == 0) {
      *lane.block = {next_block++, rank, launch.threads, shared_memory_of(rank), &lane, {}};
      __builtin_memset(lane.block->shared, 0xff, launch.shared_bytes);  // NaN in every float format
    }
    if (lane.position == 0)
      *lane.subgroup = {
          &lane, low_bits(least(launch.subgroup, launch.threads - lane.thread)), 0, lanes + 2 * subgroup, 0, 0};
    lane.epoch = 1;
    adopt(lane, beginning);
    lane.stack = lane_stacks[lane.index];
    // Stacks that all began at one offset in a page would share a few sets of the cache.
    lane.stack_pointer = prepare_stack(lane.stack + STACK_BYTES - lane.index % 32 * 128, run_lane);
  }
  // Races in global memory are not tracked. Running every other cluster backwards makes them show in the results.
  const bool backwards = machine.blocks[0].index / launch.cluster % 2;
  for (u32 index = 0; index < lanes; index++) wake(machine.lanes[backwards ? lanes - 1 - index : index]);
  begin_cluster();
}

// A poll may fail, and the lane may then do something that frees the others.
static bool wake_pollers() {
  if (machine.idle_rounds++ >= MOST_IDLE_ROUNDS) return false;
  for (Lane& lane : machine.lanes)
    if (lane.state == State::polling) wake(lane);
  return first_ready;
}

static void run_slice() {
  if (first_ready) {
    machine.current = first_ready;
    first_ready = first_ready->next;
    shared_base = machine.current->block->shared;
    switch_stack(&scheduler_stack, machine.current->stack_pointer);
    machine.current = nullptr;
  } else if (machine.running) {
    if (!wake_pollers()) report_standstill(), status = FAULTED;
  } else if (postponed_report.size) {
    status = FAULTED;
  } else if (next_block < machine.launch.blocks) {
    start_cluster();
  } else {
    status = FINISHED;
  }
}

// The last resort, for what the hooks do not see: the most negative integer divided by -1, say.
constexpr int SIGNALS[] = {4, 5, 8, 11}, ARITHMETIC_SIGNAL = 8;
alignas(16) static u8 saved_handlers[4][256];

static void restore_handlers() {
  for (u32 index = 0; index < 4; index++) sigaction(SIGNALS[index], saved_handlers[index], nullptr);
}

static void on_signal(int number) {
  const Lane* lane = machine.current;
  // Another thread's fault recurs on return, and then reaches the handler that it was meant for.
  if (!lane || (u64)__builtin_frame_address(0) - (u64)lane->stack >= STACK_BYTES) return restore_handlers();
  sigrelse(number);
  if (number == ARITHMETIC_SIGNAL) fail("undefined arithmetic", "makes an integer division that overflows");
  fail("crash", "raised signal %d", number);
}

EXPORT void simulator_start(const Launch* launch) {
  machine.launch = *launch;
  machine.current = first_ready = nullptr;
  machine.running = next_block = 0;
  status = RUNNING;
  reset_reports();
  reset_memory();
}

// Returns every so often, so that Python can be interrupted.
EXPORT int simulator_advance() {
  for (u32 index = 0; index < 4; index++) {
    sigaction(SIGNALS[index], nullptr, saved_handlers[index]);
    signal(SIGNALS[index], on_signal);
  }
  const u64 callers_mode = float_mode();
  if (FLUSHES_SUBNORMALS) set_float_mode(callers_mode | FLUSHING_MODE);
  const u32 first_turn = turns;
  for (u32 slice = 0; slice < SLICES_A_VISIT && status == RUNNING && turns - first_turn < 64 * TURNS_A_SLICE; slice++)
    run_slice();
  set_float_mode(callers_mode);
  restore_handlers();
  return status;
}

EXPORT u32 simulator_started_blocks() { return next_block; }

EXPORT u64 simulator_library_base() {
  LoadedSymbol kernel;
  return dladdr((void*)machine.launch.entry, &kernel) ? (u64)kernel.file_base : 0;
}

}  // namespace __sim
