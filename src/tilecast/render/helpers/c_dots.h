// Each lane of `a` and `b` is a word of consecutive terms, whose products are added to that lane of `total`.

INLINE vf32 dot_bf16_vf32(vf32 total, vu32 a, vu32 b) {
#if AVX512 && defined(__AVX512BF16__)
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(total) : "v"(a), "v"(b));
#elif NEON && defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
  __asm__("bfdot %0.4s, %1.8h, %2.8h" : "+w"(total) : "w"(a), "w"(b));
#else
  total += (vf32)(a << 16) * (vf32)(b << 16);
  total += (vf32)(a & 0xffff0000) * (vf32)(b & 0xffff0000);
#endif
  return total;
}

INLINE vi32 dot_i16_vi32(vi32 total, vu32 a, vu32 b) {
#if AVX512 && defined(__AVX512VNNI__)
  __asm__("vpdpwssd %2, %1, %0" : "+v"(total) : "v"(a), "v"(b));
  return total;
#else
  vu32 products;
#if AVX512 || AVX2
  __asm__("vpmaddwd %2, %1, %0" : "=v"(products) : "v"(a), "v"(b));
#else
  products = (vu32)(((vi32)(a << 16) >> 16) * ((vi32)(b << 16) >> 16) + ((vi32)a >> 16) * ((vi32)b >> 16));
#endif
  return (vi32)((vu32)total + products);
#endif
}

INLINE vi32 dot_i8_vi32(vi32 total, vu32 a, vu32 b) {
#if NEON && defined(__ARM_FEATURE_DOTPROD)
  __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(total) : "w"(a), "w"(b));
#else
  for (int shift = 0; shift < 32; shift += 8)
    total = (vi32)((vu32)total + (vu32)(((vi32)(a << shift) >> 24) * ((vi32)(b << shift) >> 24)));
#endif
  return total;
}

// x86 multiplies signed bytes only by unsigned ones, so this takes each of `b` as 128 more than it is.
INLINE vi32 biased_dot_i8_vi32(vi32 total, vu32 a, vu32 b) {
  b ^= 0x80808080;
#if AVX512 && defined(__AVX512VNNI__)
  __asm__("vpdpbusd %1, %2, %0" : "+v"(total) : "v"(a), "v"(b));
#else
  for (int shift = 0; shift < 32; shift += 8)
    total = (vi32)((vu32)total + (vu32)((vi32)(a << (24 - shift)) >> 24) * (b >> shift & 255));
#endif
  return total;
}

INLINE vi32 dot_u8_vi32(vi32 total, vu32 a, vu32 b) {
#if NEON && defined(__ARM_FEATURE_DOTPROD)
  __asm__("udot %0.4s, %1.16b, %2.16b" : "+w"(total) : "w"(a), "w"(b));
#else
  for (int shift = 0; shift < 32; shift += 8) total = (vi32)((vu32)total + (a >> shift & 255) * (b >> shift & 255));
#endif
  return total;
}
