// The renderer repeats these for each vector of integers that REALS holds exactly. It converts them by way of WORDS.

// Vector units divide only floats. The factor lifts a whole quotient clear of any rounding, and no other to the next.
INLINE VEC quotient_VEC(VEC dividend, VEC divisor) {
  const WORDS a = convert(WORDS, dividend), b = convert(WORDS, safe_divisor_VEC(dividend, divisor));
  return convert(VEC, convert(WORDS, convert(REALS, a) * FACTOR / convert(REALS, b)));
}

INLINE VEC modulo_VEC(VEC dividend, VEC divisor) {
  return dividend - quotient_VEC(dividend, divisor) * safe_divisor_VEC(dividend, divisor);
}
