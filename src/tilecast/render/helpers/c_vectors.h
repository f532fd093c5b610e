static inline bool any_lane_vbool(vbool mask) {
#if AVX512
  return __builtin_ia32_cvtd2mask512(mask);
#elif AVX2
  return __builtin_ia32_movmskps256((vf32)mask);
#else
  int found = 0;
  UNROLLED for (int lane = 0; lane < LANES; lane++) found |= mask[lane];
  return found;
#endif
}

static inline bool any_lane_wbool(wbool mask) {
  vbool any = {0};
  UNROLLED for (int k = 0; k < WIDE / LANES; k++) any |= piece(vbool, mask, k);
  return any_lane_vbool(any);
}

static inline vf32 load_part_vf32(const float *source, int count) {
  vf32 result = {0};
#if AVX512
  result = __builtin_ia32_loadups512_mask(source, result, (1 << count) - 1);
#elif AVX2
  if (count == LANES) return *(const vf32 *)source;
  result = __builtin_ia32_maskloadps256((const void *)source, vlanes < count);
#else
  for (int lane = 0; lane < count; lane++) result[lane] = source[lane];
#endif
  return result;
}

static inline void store_part_vf32(float *target, int count, vf32 value) {
#if AVX512
  __builtin_ia32_storeups512_mask(target, value, (1 << count) - 1);
#elif AVX2
  if (count == LANES) *(vf32 *)target = value;
  else __builtin_ia32_maskstoreps256((void *)target, vlanes < count, value);
#else
  for (int lane = 0; lane < count; lane++) target[lane] = value[lane];
#endif
}

static inline vu16 load_part_vu16(const u16 *source, int count) {
  vu16 result = {0};
#if AVX512
  result = (vu16)__builtin_ia32_loaddquhi256_mask((const void *)source, (vi16)result, (1 << count) - 1);
#else
  if (count == LANES) return *(const vu16 *)source;
  ROLLED for (int lane = 0; lane < count; lane++) result[lane] = source[lane];
#endif
  return result;
}

// Two 4-bit values from each byte, the low one first.
static inline vu8 load_nibbles_vu8(const u8 *source) {
  u32 words[2] = {0, 0};
  __builtin_memcpy(words, source, LANES / 2);
  const vu32 late = (vu32)(vlanes >= 8), spread = (words[0] & ~late) | (words[1] & late);
  return convert(vu8, (spread >> (vu32)(vlanes % 8 * 4)) & 15);
}

INLINE vf32 look_up_vf32(vf32 table, vi32 places) {
  vf32 result;
#if AVX512
  __asm__("vpermps %2, %1, %0" : "=v"(result) : "v"(places), "v"(table));
#else
  UNROLLED for (int lane = 0; lane < LANES; lane++) result[lane] = table[places[lane]];
#endif
  return result;
}

INLINE vf32 fma_vf32(vf32 a, vf32 b, vf32 c) {
#if defined(__clang__) && __clang_major__ >= 17
  return __builtin_elementwise_fma(a, b, c);
#elif AVX512
  return __builtin_ia32_vfmaddps512_mask(a, b, c, 0xffff, 4);
#elif AVX2 && defined(__FMA__)
  return __builtin_ia32_vfmaddps256(a, b, c);
#else
  UNROLLED for (int lane = 0; lane < LANES; lane++) c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
  return c;
#endif
}

INLINE wf32 fma_wf32(wf32 a, wf32 b, wf32 c) {
#if defined(__clang__) && __clang_major__ >= 17
  return __builtin_elementwise_fma(a, b, c);
#else
  PIECES(wf32, vf32) result;
  UNROLLED for (int k = 0; k < WIDE / LANES; k++)
    result.at[k] = fma_vf32(piece(vf32, a, k), piece(vf32, b, k), piece(vf32, c, k));
  return result.whole;
#endif
}

static inline vf32 cast_f16_to_vf32(vu16 bits) {
  vf32 result;
#if AVX512 || (AVX2 && defined(__F16C__))
  __asm__("vcvtph2ps %1, %0" : "=v"(result) : "v"(bits));
#elif NEON
  __asm__("fcvtl %0.4s, %1.4h" : "=w"(result) : "w"(bits));
#else
  const vu32 wide = convert(vu32, bits), size = (wide & 0x7fff) << 13;
  const vu32 finite = (vu32)((vf32)size * 0x1p112f), special = (vu32)(size >= 0x0f800000) & 0x7f800000;
  result = (vf32)(finite | special | (wide & 0x8000) << 16);
#endif
  return result;
}

static inline vu16 cast_f32_to_vf16(vf32 value) {
  vu16 result;
#if AVX512 || (AVX2 && defined(__F16C__))
  __asm__("vcvtps2ph $0, %1, %0" : "=v"(result) : "v"(value));
#elif NEON
  __asm__("fcvtn %0.4h, %1.4s" : "=w"(result) : "w"(value));
#else
  const vu32 size = (vu32)value & 0x7fffffff, is_tiny = (vu32)(size < 0x38800000), is_huge = (vu32)(size >= 0x47800000);
  const vu32 tiny = (vu32)((vf32)size + 0.5f) - 0x3f000000, normal = (size - 0x37fff001 + (size >> 13 & 1)) >> 13;
  const vu32 huge = 0x7c00 | ((vu32)(size > 0x7f800000) & 0x200);
  const vu32 bits = (is_tiny & tiny) | (is_huge & huge) | (~(is_tiny | is_huge) & normal);
  result = convert(vu16, bits | ((vu32)value >> 16 & 0x8000));
#endif
  return result;
}

INLINE wf32 cast_f16_to_wf32(wu16 bits) {
  PIECES(wf32, vf32) result;
  UNROLLED for (int k = 0; k < WIDE / LANES; k++) result.at[k] = cast_f16_to_vf32(piece(vu16, bits, k));
  return result.whole;
}

INLINE wu16 cast_f32_to_wf16(wf32 value) {
  PIECES(wu16, vu16) result;
  UNROLLED for (int k = 0; k < WIDE / LANES; k++) result.at[k] = cast_f32_to_vf16(piece(vf32, value, k));
  return result.whole;
}

static inline float cast_f16_to_f32(u16 bits) { return cast_f16_to_vf32(splat(vu16, bits))[0]; }

static inline u16 cast_f32_to_f16(float value) { return cast_f32_to_vf16(splat(vf32, value))[0]; }
