// The core and Apple's instructions, as one library.
#include "../core/schedule.cpp"
#include "../core/numbers.cpp"
#include "instructions.h"

namespace __sim {

const bool FLUSHES_SUBNORMALS = true;

static Format format_of(Element element) {
  return {element == Element::f16 ? 5u : 8u, element == Element::f16 ? 10u : 7u, Specials::infinity_and_nan};
}

u16 narrow(float value, Element element) { return encode(value, format_of(element), Rounding::nearest_even, false); }

float widen(u16 bits, Element element) { return decode(bits, format_of(element)); }

u32 begin_update(void* address) {
  check(address, 4, UPDATE);
  return *(u32*)address;
}

void finish_update(void* address, u32 bits) {
  if (*(u32*)address != bits) note_progress();
  *(u32*)address = bits;
}

// Often, so that text which takes the weak compare-and-swap for a strong one goes wrong.
bool fails_spuriously() {
  static u32 attempts;
  return ++attempts % 3 == 0;
}

// Each eight lanes hold a 4x4 quarter of the matrix.
static u32 row_of(u32 lane) { return lane / 16 * 4 + lane % 8 / 2; }
static u32 column_of(u32 lane) { return lane / 8 % 2 * 4 + lane % 2 * 2; }

u64 fragment_offset(u64 stride) {
  return row_of(machine.current->position) * stride + column_of(machine.current->position);
}

void multiply_fragments(Fragments& mine) {
  if (machine.current->subgroup->members != low_bits(32))
    fail("missed barrier", "multiplies matrices in a SIMD-group of fewer than 32 lanes");
  collective("simdgroup_multiply_accumulate", low_bits(32), true, &mine, [](Subgroup& group, u64) {
    double a[8][8], b[8][8];
    for (u32 lane = 0; lane < 32; lane++)
      for (u32 e = 0; e < 2; e++) {
        a[row_of(lane)][column_of(lane) + e] = payload<Fragments>(group, lane).a[e];
        b[row_of(lane)][column_of(lane) + e] = payload<Fragments>(group, lane).b[e];
      }
    for (u32 lane = 0; lane < 32; lane++)
      for (u32 e = 0; e < 2; e++) {
        Fragments& own = payload<Fragments>(group, lane);
        double sum = own.c[e];
        for (u32 k = 0; k < 8; k++) sum += a[row_of(lane)][k] * b[k][column_of(lane) + e];
        const Format format = format_of(own.sums);
        own.c[e] = own.sums == Element::f32 ? sum : decode(encode(sum, format, Rounding::nearest_even, false), format);
      }
  });
}

void begin_cluster() {}
void end_lane(Lane&) {}
void end_block(Block&) {}

}  // namespace __sim
