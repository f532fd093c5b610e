INLINE hi64 smaller_keys(hi64 a, hi64 b) { return (b & (hi64)(a > b)) | (a & ~(hi64)(a > b)); }

INLINE hi64 larger_keys(hi64 a, hi64 b) { return (a & (hi64)(a > b)) | (b & ~(hi64)(a > b)); }

#define PARTNER(lane, mask) (lane ^ (mask)) % HALF

#define SECOND_IF(lane, bit) lane + (lane & (bit) ? HALF : 0)

#define partners(keys, mask) shuffle(keys, keys, EACH_OF_HALF(PARTNER, mask))

// Orders each lane with the one whose number differs by `mask`. Of the two, that with the bit `upper` gets the larger.
#define order_lanes(keys, mask, upper) shuffle( \
  smaller_keys(keys, partners(keys, mask)), larger_keys(keys, partners(keys, mask)), EACH_OF_HALF(SECOND_IF, upper))

// Sorts a vector whose keys rise and then fall, or are a rotation of such.
INLINE hi64 merge_lanes(hi64 keys) {
  if (HALF > 4) keys = order_lanes(keys, 4, 4);
  if (HALF > 2) keys = order_lanes(keys, 2, 2);
  return order_lanes(keys, 1, 1);
}

INLINE hi64 sort_lanes(hi64 keys) {
  keys = order_lanes(keys, 1, 1);
  if (HALF > 2) keys = order_lanes(keys, 3, 2), keys = order_lanes(keys, 1, 1);
  if (HALF > 4) keys = order_lanes(keys, 7, 4), keys = order_lanes(keys, 2, 2), keys = order_lanes(keys, 1, 1);
  return keys;
}

INLINE void order_vectors(hi64 *low, hi64 *high, hi64 other) {
  const hi64 own = *low;
  *low = smaller_keys(own, other);
  *high = larger_keys(own, other);
}

// Sorts keys by a bitonic network. `keys` has room for a vector more.
// Every step moves the larger key up, so the steps that would reach past the last vector are left out.
static void sort_distinct(i64 *keys, i64 count) {
  hi64 *vectors = (hi64 *)keys;
  const i64 size = (count + HALF - 1) / HALF;
  *(hi64 *)(keys + count) = splat(hi64, __INT64_MAX__);
  for (i64 k = 0; k < size; k++) vectors[k] = sort_lanes(vectors[k]);
  for (i64 run = 1; run < size; run *= 2) {
    for (i64 k = run; k < size; k = (k + 1) | run)
      order_vectors(vectors + (k ^ (2 * run - 1)), vectors + k, partners(vectors[k], HALF - 1));
    for (i64 gap = run / 2; gap; gap /= 2)
      for (i64 k = gap; k < size; k = (k + 1) | gap) order_vectors(vectors + k - gap, vectors + k, vectors[k]);
    for (i64 k = 0; k < size; k++) vectors[k] = merge_lanes(vectors[k]);
  }
}

// A stable merge sort of (key, position) pairs by key. The second half of `pairs` is working space.
static void sort_pairs(i64 *pairs, i64 count) {
  i64 *from = pairs, *to = pairs + 2 * count;
  for (i64 run = 1; run < count; run *= 2) {
    for (i64 start = 0; start < count; start += 2 * run) {
      const i64 middle = start + run < count ? start + run : count, stop = middle + run < count ? middle + run : count;
      i64 left = start, right = middle, out = start;
      for (; left < middle && right < stop; out++) {
        const int takes_right = from[2 * right] < from[2 * left];
        __builtin_memcpy(to + 2 * out, from + 2 * (takes_right ? right : left), 2 * sizeof(i64));
        right += takes_right;
        left += 1 - takes_right;
      }
      for (i64 rest = left < middle ? left : right; out < stop; out++, rest++)
        __builtin_memcpy(to + 2 * out, from + 2 * rest, 2 * sizeof(i64));
    }
    i64 *sorted = to;
    to = from;
    from = sorted;
  }
  if (from != pairs) __builtin_memcpy(pairs, from, 2 * count * sizeof(i64));
}
