// The state of the simulated GPU, and what the parts of the core offer each other and a vendor's instructions.
#pragma once
#include "support.h"

namespace __sim {

// An array in global memory.
struct Region {
  u64 start, stop;
  const char* name;
  bool written;
};

struct Launch {
  void (*entry)(const u8*);
  const u8* arguments;
  const Region* regions;
  u32 argument_bytes, region_count, blocks, threads, cluster, subgroup, shared_bytes;
};

using Site = u32;  // a call stack, by its number
struct Clock;
struct Lane;

constexpr u32 BARRIERS = 16, SPARE_AGENTS = 128, STACK_BYTES = 640 * 1024;

struct Barrier {
  u32 arrived, expected, votes;
  Clock* clock;
};

struct Block {
  u32 index, rank, running;
  u8* shared;
  Lane* lanes;
  Barrier barriers[BARRIERS];
};

// A subgroup acts as two agents besides its lanes: one for collective loads, and one for its matrix unit.
struct Subgroup {
  Lane* lanes;
  u64 members, waiting;
  u32 agent, loads, finished_products;
};

enum class State { ready, at_barrier, at_collective, polling, exited };

// Registers that a matrix unit writes behind the lane's back, until the subgroup has finished `group`.
struct Accumulator {
  u64 start, stop;
  u32 group;
  bool changed;
};

struct Lane {
  void* stack_pointer;
  u8* stack;
  Lane* next;
  Block* block;
  Subgroup* subgroup;
  u32 index, thread, position;  // in the cluster, the block and the subgroup
  Clock* clock;
  u32 epoch, fenced_epoch;
  State state;
  Site site;
  const char* waits_at;
  u64 subject;  // which barrier, or which lanes
  void (*explain)(const Lane&);
  void* payload;
  Accumulator accumulators[32];
  u32 accumulator_count;
};

struct Machine {
  Launch launch;
  List<Block> blocks;
  List<Subgroup> subgroups;
  List<Lane> lanes;
  Lane* current;
  u32 running, spare_agents, first_spare_agent, agents;
  u32 spins, idle_rounds;
};

inline Machine machine;

inline void note_progress() { machine.spins = machine.idle_rounds = 0; }

// schedule.cpp
void wake(Lane& lane);
void suspend(State state, const char* what, u64 subject, void (*explain)(const Lane&) = nullptr);
[[noreturn]] void halt();

// faults.cpp
Site here();
void begin_fault(const char* title);
void say(const char* format, ...) FORMAT(1);
void say_lanes(const Lane& first, u32 count = 1);
void say_site(Site site);
[[noreturn]] void fail(const char* title, const char* format, ...) FORMAT(2);

// clocks.cpp
void release(Lane& lane, Clock*& into);
void acquire(Lane& lane, Clock* from);
void adopt(Lane& lane, Clock* later);
void drop(Clock*& clock);
bool knows(const Lane& lane, u32 agent, u32 epoch);

// barriers.cpp
using Collective = void (*)(Subgroup& subgroup, u64 mask);
void collective(const char* name, u64 mask, bool same_site, void* payload, Collective perform);
template <class T> T& payload(const Subgroup& subgroup, u32 position) { return *(T*)subgroup.lanes[position].payload; }

// shadow.cpp
struct AccessKind {
  const char* verb;
  const char* advice;  // for whoever touches the bytes too early
  bool writes, whole_subgroup;
  bool engine;  // an engine does not see the lanes' writes until they are fenced
};

// Others may touch the bytes once they know `epoch` of `agent`.
struct Access {
  const AccessKind* kind;
  Lane* lane;
  u32 agent, epoch;
  Site site;
};

constexpr u32 IN_FLIGHT = 1u << 31;  // epochs from here up are known to nobody, and name an unfinished copy

// What a vendor's instructions define.
extern const bool FLUSHES_SUBNORMALS;
void begin_cluster();
void end_lane(Lane& lane);
void end_block(Block& block);

}  // namespace __sim
