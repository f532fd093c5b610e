#if AVX512 && defined(__linux__) && (defined(__AMX_TILE__) || defined(__AMXTILE__))
#define AMX 1
#endif

typedef enum { BFLOATS, SIGNED_BYTES, UNSIGNED_BYTES } tile_elements;

// Makes each of the eight tile registers 16 rows of 16 words. Linux lends them only to a process that has asked.
static inline void start_tiles(void) {
#if AMX
  static bool has_asked;
  if (!__atomic_load_n(&has_asked, __ATOMIC_ACQUIRE)) {
    enum { ARCH_PRCTL = 158, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    i64 call = ARCH_PRCTL;
    __asm__ volatile("syscall" : "+a"(call) : "D"((i64)REQUEST_PERMISSION), "S"((i64)TILE_DATA) : "rcx", "r11", "memory");
    __atomic_store_n(&has_asked, true, __ATOMIC_RELEASE);
  }
  static const struct { u8 palette, unused[15]; u16 bytes[16]; u8 rows[16]; } shapes = {
      1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
#endif
}

// Tiles that are in use slow every switch between threads.
static inline void finish_tiles(void) {
#if AMX
  __asm__ volatile("tilerelease");
#endif
}

#define move_tile(text, address, stride) __asm__ volatile(text : : "r"(address), "r"((i64)(stride) * 4) : "memory")

#define add_products(elements, tiles) \
  if (elements == BFLOATS) __asm__ volatile("tdpbf16ps " tiles : :); \
  else if (elements == SIGNED_BYTES) __asm__ volatile("tdpbssd " tiles : :); \
  else __asm__ volatile("tdpbuud " tiles : :)

// Adds the products of 32 rows of 16 words to the sums, which are tiles 0 to 3, or without AMX are `c`.
INLINE void step_tiles(tile_elements elements, int columns, const u32 *a, int a_stride, const u32 *b, int b_stride,
                       u32 *c, int c_stride) {
#if AMX
  (void)c, (void)c_stride;
  move_tile("tileloaddt1 (%0,%1), %%tmm4", a, a_stride);
  move_tile("tileloadd (%0,%1), %%tmm6", b, b_stride);
  add_products(elements, "%%tmm6, %%tmm4, %%tmm0");
  move_tile("tileloaddt1 (%0,%1), %%tmm5", a + 16 * a_stride, a_stride);
  add_products(elements, "%%tmm6, %%tmm5, %%tmm2");
  if (columns == 16) return;
  move_tile("tileloadd (%0,%1), %%tmm7", b + 16, b_stride);
  add_products(elements, "%%tmm7, %%tmm4, %%tmm1");
  add_products(elements, "%%tmm7, %%tmm5, %%tmm3");
#else
  for (int i = 0; i < 32; i++)
    for (int j = 0; j < columns; j += LANES)
      for (int k = 0; k < 16; k++) {
        const vu32 left = splat(vu32, a[i * a_stride + k]), right = *(const vu32 *)(b + k * b_stride + j);
        void *sums = c + i * c_stride + j;
        if (elements == BFLOATS) *(vf32 *)sums = dot_bf16_vf32(*(vf32 *)sums, left, right);
        else if (elements == SIGNED_BYTES) *(vi32 *)sums = dot_i8_vi32(*(vi32 *)sums, left, right);
        else *(vi32 *)sums = dot_u8_vi32(*(vi32 *)sums, left, right);
      }
#endif
}

// `c = a @ b`, or with `adds` `c += a @ b`, for 32 rows and 16 or 32 columns. Strides and `depth` count words.
INLINE void multiply_tiles(const u32 *a, const u32 *b, void *sums, int depth, bool adds, tile_elements elements,
                           int columns, int a_stride, int b_stride, int c_stride) {
  u32 *const c = sums, *const lower = c + 16 * c_stride;
#if AMX
  if (adds) {
    move_tile("tileloaddt1 (%0,%1), %%tmm0", c, c_stride);
    move_tile("tileloaddt1 (%0,%1), %%tmm2", lower, c_stride);
    if (columns > 16) move_tile("tileloaddt1 (%0,%1), %%tmm1", c + 16, c_stride);
    if (columns > 16) move_tile("tileloaddt1 (%0,%1), %%tmm3", lower + 16, c_stride);
  } else {
    __asm__ volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
  }
#else
  for (int i = 0; i < 32 && !adds; i++) __builtin_memset(c + i * c_stride, 0, 4 * columns);
#endif
  int k = 0;
  for (; k + 16 <= depth; k += 16) {
    const u32 *const next = lower + (16 + k / 8 % 32) * c_stride;  // the sums of the next call
    UNROLLED for (int line = 0; line < 4; line++) prefetch_for_later(next + line / 2 * c_stride + line % 2 * 16);
    step_tiles(elements, columns, a + k, a_stride, b + k * b_stride, b_stride, c, c_stride);
  }
  if (k < depth) {
    // Past the last word lies anything, and zero times that need not be zero.
    _Alignas(64) u32 last_a[32][16], last_b[16][32];
    for (int i = 0; i < 32; i++)
      *(vu32 *)last_a[i] = *(const vu32 *)(a + i * a_stride + k) & (vu32)(vlanes < depth - k);
    for (int word = 0; word < 16; word++)
      for (int j = 0; j < columns; j += LANES)
        *(vu32 *)(last_b[word] + j) = k + word < depth ? *(const vu32 *)(b + (k + word) * b_stride + j) : (vu32){0};
    step_tiles(elements, columns, last_a[0], 16, last_b[0], 32, c, c_stride);
  }
#if AMX
  move_tile("tilestored %%tmm0, (%0,%1)", c, c_stride);
  move_tile("tilestored %%tmm2, (%0,%1)", lower, c_stride);
  if (columns > 16) move_tile("tilestored %%tmm1, (%0,%1)", c + 16, c_stride);
  if (columns > 16) move_tile("tilestored %%tmm3, (%0,%1)", lower + 16, c_stride);
#endif
}
