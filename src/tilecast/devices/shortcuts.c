// A repeated call on PyTorch's tensors, and a CUDA launch, as built-in functions. Each has a twin in Python.
// Python's own functions arrive as pointers, so this needs neither its headers nor its library.
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

typedef struct Object Object;

EXPORT struct {
  Object *(*bytes)(const char *, ptrdiff_t);
  char *(*data)(Object *);
  Object *(*list)(ptrdiff_t);
  int (*append)(Object *, Object *);
  Object *(*tuple)(ptrdiff_t, ...);
  Object *(*item)(Object *, ptrdiff_t);
  ptrdiff_t (*length)(Object *);
  Object *(*sequence_item)(Object *, ptrdiff_t);
  Object *(*extend)(Object *, Object *);
  Object *(*look_up)(Object *, Object *);
  Object *(*integer)(unsigned long long);
  unsigned long long (*as_integer)(Object *);
  Object *(*call)(Object *, Object *const *, size_t, Object *);
  Object *(*call_method)(Object *, Object *const *, size_t, Object *);
  int (*error_is)(Object *);
  void (*clear_error)(void);
  void (*hold)(Object *);
  void (*release)(Object *);
  void *(*leave)(void);
  void (*enter)(void *);
  Object *false_, *none, *is_neg, *is_conj, *any_error, *memory_error;
} python;

static Object *held(Object *object) {
  python.hold(object);
  return object;
}

// Both of these take over a new reference, or NULL after an error, and give -1 after an error.
static int truth(Object *answer) {
  if (!answer) return -1;
  python.release(answer);
  return answer != python.false_;
}

static int append(Object *list, Object *item) {
  const int status = item ? python.append(list, item) : -1;
  python.release(item);
  return status;
}

// Repeated calls

typedef struct {
  char *data;
  int32_t device_type, device, rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t offset;
} Tensor;  // DLPack's DLTensor

// `view` is the producer's function that describes a tensor, and `positions` are the arguments that are tensors.
typedef struct {
  int (*view)(Object *, Tensor *);
  int64_t serial, count, positions[];
} Signature;

enum { MOST_TENSORS = 32, MOST_WORDS = 512, COMPLEX = 5 };
enum { SIGNATURE, READ_SCALARS, REPEATS, MISS };                             // the items of `self`
enum { IS_CURRENT, ALLOCATORS, LATE_BITS, BITS_FOR, STREAM, RUN, RESULTS };  // the fields of a `Repeat`

// Gives bytes that tell the tensors from any that would need another plan, or None, and adds their addresses to
// `slots`. Tensors that overlap add their distance.
static Object *describe(const Signature *signature, Object *values, Object *slots) {
  int64_t key[MOST_WORDS], *end = key;
  uintptr_t start[MOST_TENSORS], low[MOST_TENSORS], high[MOST_TENSORS];
  *end++ = signature->serial;
  for (int64_t k = 0; k < signature->count; k++) {
    Object *tensor = python.item(values, (ptrdiff_t)signature->positions[k]);
    Tensor t;
    if (!tensor || signature->view(tensor, &t)) return NULL;
    const int negated = truth(python.call_method(python.is_neg, &tensor, 1, NULL));
    if (negated < 0) return NULL;
    const int conjugated = t.code == COMPLEX ? truth(python.call_method(python.is_conj, &tensor, 1, NULL)) : 0;
    if (conjugated < 0) return NULL;
    if (2 * t.rank + 2 * k + 2 > key + MOST_WORDS - end) return held(python.none);
    start[k] = low[k] = high[k] = (uintptr_t)t.data + t.offset;
    *end++ = (int64_t)t.device_type << 32 | (uint32_t)t.device;
    *end++ = (int64_t)t.rank << 40 | (int64_t)t.lanes << 24 | t.code << 16 | t.bits << 8 | negated << 6
             | conjugated << 5 | !start[k] << 4 | (int)(start[k] % 16);
    const int64_t bytes = (t.bits * t.lanes + 7) / 8;
    for (int axis = 0; axis < t.rank; axis++) {
      const int64_t reach = t.shape[axis] ? (t.shape[axis] - 1) * t.strides[axis] * bytes : 0;
      *(reach < 0 ? &low[k] : &high[k]) += (uintptr_t)reach;
      *end++ = t.shape[axis];
      *end++ = t.strides[axis];
    }
    high[k] += (uintptr_t)bytes;
    for (int64_t other = 0; other < k; other++)
      if (start[k] == start[other] || (low[k] < high[other] && low[other] < high[k])) {
        *end++ = -1 - other;
        *end++ = (int64_t)(start[k] - start[other]);
      }
    if (append(slots, python.integer(start[k]))) return NULL;
  }
  return python.bytes((const char *)key, (char *)end - (char *)key);
}

// A call's key, or None if it has none. `scalars` becomes what the reader gives, if the call has any.
static Object *key_of(Object *self, Object *values, Object *slots, Object **scalars) {
  Object *tensors = describe((const Signature *)python.data(python.item(self, SIGNATURE)), values, slots);
  Object *read_scalars = python.item(self, READ_SCALARS);
  if (!tensors || tensors == python.none || read_scalars == python.none) return tensors;
  *scalars = python.call(read_scalars, &values, 1, NULL);
  Object *key = *scalars ? python.tuple(2, tensors, python.item(*scalars, 0)) : NULL;
  python.release(tensors);
  return key;
}

// Takes the tuple of a call's arguments, and gives its key.
EXPORT Object *identify(Object *self, Object *values) {
  Object *slots = python.list(0), *scalars = NULL;
  Object *key = slots ? key_of(self, values, slots, &scalars) : NULL;
  python.release(slots);
  python.release(scalars);
  return key;
}

// Leaves a call to the general path if the error is of this kind.
static Object *miss_after(Object *self, Object *error) {
  if (!python.error_is(error)) return NULL;
  python.clear_error();
  return held(python.item(self, MISS));
}

// Gives 1 once the bits that follow from floats and counters are in `slots`, 0 if they need another plan, or -1.
static int add_bits(Object *known, Object *floats, Object *values, Object *slots) {
  Object *bits = python.look_up(python.item(known, LATE_BITS), floats), *arguments[] = {floats, values};
  bits = bits ? held(bits) : python.call(python.item(known, BITS_FOR), arguments, 2, NULL);
  const int status = !bits ? -1 : bits == python.none ? 0 : truth(python.extend(slots, bits));
  python.release(bits);
  return status;
}

static Object *perform(Object *self, Object *known, Object *values, Object *scalars, Object *slots, Object *made) {
  const Signature *signature = (const Signature *)python.data(python.item(self, SIGNATURE));
  int ready = truth(python.call(python.item(known, IS_CURRENT), NULL, 0, NULL));
  Object *allocators = python.item(known, ALLOCATORS);
  const ptrdiff_t count = python.length(allocators);
  for (ptrdiff_t k = 0; ready > 0 && k < count; k++) {
    Object *tensor = python.call(python.item(allocators, k), NULL, 0, NULL);
    Tensor t;
    if (!tensor) return miss_after(self, python.memory_error);
    if (append(made, tensor) || signature->view(tensor, &t)) return NULL;
    if (append(slots, python.integer((uintptr_t)t.data + t.offset))) return NULL;
  }
  if (ready > 0 && scalars) ready = add_bits(known, python.item(scalars, 1), values, slots);
  if (ready <= 0) return ready ? NULL : held(python.item(self, MISS));
  Object *arguments[] = {slots, python.call(python.item(known, STREAM), NULL, 0, NULL)};
  const int ran = arguments[1] ? truth(python.call(python.item(known, RUN), arguments, 2, NULL)) : -1;
  python.release(arguments[1]);
  if (ran < 0 || (count && truth(python.extend(made, values)) < 0)) return NULL;
  return python.call(python.item(known, RESULTS), count ? &made : &values, 1, NULL);
}

// Takes the tuple of a call's arguments, and does what `_repeater` in runtime/repeat.py does.
EXPORT Object *repeat(Object *self, Object *values) {
  Object *slots = python.list(0), *made = python.list(0), *scalars = NULL, *result;
  Object *key = slots && made ? key_of(self, values, slots, &scalars) : NULL;
  // Another thread may drop it from the dictionary while this one launches.
  Object *known = key ? held(python.look_up(python.item(self, REPEATS), key)) : NULL;
  if (known) result = perform(self, known, values, scalars, slots, made);
  else result = key ? held(python.item(self, MISS)) : miss_after(self, python.any_error);
  Object *used[] = {known, key, scalars, made, slots};
  for (size_t k = 0; k < sizeof used / sizeof *used; k++) python.release(used[k]);
  return result;
}

// Takes a kernel's own arguments, and does what `Kernel._enter` does.
EXPORT Object *enter(Object *self, Object *const *given, ptrdiff_t count, Object *names) {
  enum { BINDER, REPEATERS, MISSED, GENERAL };
  Object *bound = python.call(python.item(self, BINDER), given, (size_t)count, names);
  if (!bound) {
    if (!python.error_is(python.any_error)) return NULL;
    python.clear_error();
  }
  Object *repeater = bound ? held(python.look_up(python.item(self, REPEATERS), python.item(bound, 1))) : NULL;
  Object *values = repeater ? python.item(bound, 0) : NULL, *miss = python.item(self, MISSED);
  Object *result = repeater ? python.call(python.item(repeater, 0), &values, 1, NULL) : held(miss);
  python.release(repeater);
  python.release(bound);
  if (result != miss) return result;
  python.release(result);
  return python.call(python.item(self, GENERAL), given, (size_t)count, names);
}

// Launches

enum { MOST_ARGUMENTS = 128, MOST_MAPS = 16, MOST_AXES = 5, PROMOTE_128_BYTES = 2 };

typedef struct {
  uint32_t geometry[8];
  uint64_t stream, attributes, attribute_count;
} Configuration;  // CUDA's CUlaunchConfig

typedef struct {
  uint64_t words[16];
} Encoded;  // CUDA's CUtensorMap

// What a tensor map is made from, and the last one that was made, for the array at `address`.
typedef struct {
  uint64_t shape[MOST_AXES], strides[MOST_AXES - 1];
  uint32_t box[MOST_AXES], rank, element, swizzle;
  uint64_t address;
  Encoded last;
} Map;

// Each argument is a word: its `value`, plus its slot's unless `slot` is negative. One that `is_mapped` is the address
// for the next of the `Map`s that follow the arguments.
typedef struct {
  int (*launch)(const Configuration *, void *, void **, void **);
  int (*encode)(Encoded *, uint32_t, uint32_t, uint64_t, const uint64_t *, const uint64_t *, const uint32_t *,
                const uint32_t *, uint32_t, uint32_t, uint32_t, uint32_t);
  void *function;
  Configuration configuration;
  int64_t count;
  struct {
    int32_t slot, is_mapped;
    uint64_t value;
  } arguments[];
} Launch;

static int encode(const Launch *plan, Map *map, uint64_t address, Encoded *into) {
  static const uint32_t steps[MOST_AXES] = {1, 1, 1, 1, 1};
  if (address && address == map->address) {
    *into = map->last;
    return 0;
  }
  const int status = plan->encode(into, map->element, map->rank, address, map->shape, map->strides, map->box, steps, 0,
                                  map->swizzle, PROMOTE_128_BYTES, 0);
  if (!status) {
    map->last = *into;
    map->address = address;
  }
  return status;
}

// Takes slots and a stream. `self` is a bytearray with a `Launch`, and what to call with the status if that fails.
EXPORT Object *launch(Object *self, Object *const *given, ptrdiff_t count) {
  Launch *plan = (Launch *)python.data(python.item(self, 0));
  Map *map = (Map *)&plan->arguments[plan->count];
  Configuration configuration = plan->configuration;
  _Alignas(128) Encoded encoded[MOST_MAPS];
  uint64_t words[MOST_ARGUMENTS];
  void *pointers[MOST_ARGUMENTS];
  int status = 0, maps = 0;
  configuration.stream = python.as_integer(given[count - 1]);
  for (int64_t k = 0; k < plan->count && !status; k++) {
    words[k] = plan->arguments[k].value;
    pointers[k] = &words[k];
    if (plan->arguments[k].slot < 0) continue;
    Object *slot = python.sequence_item(given[0], plan->arguments[k].slot);
    if (!slot) return NULL;
    words[k] += python.as_integer(slot);
    python.release(slot);
    if (!plan->arguments[k].is_mapped) continue;
    pointers[k] = &encoded[maps];
    status = encode(plan, map++, words[k], &encoded[maps++]);
  }
  if (!status) {
    void *thread = python.leave();
    status = plan->launch(&configuration, plan->function, pointers, NULL);
    python.enter(thread);
  }
  Object *arguments[] = {python.integer((unsigned)status), given[0], given[count - 1]};
  if (!arguments[0] || !status) return arguments[0];
  Object *result = python.call(python.item(self, 1), arguments, 3, NULL);
  python.release(arguments[0]);
  return result;
}
