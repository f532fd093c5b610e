// The run-time zero keeps the compiler from joining one operation to the next.
fn halves(word: u32) -> vec2<f16> {
  return vec2<f16>(unpack2x16float(word + arguments.zero));
}

fn cast_f32_to_f16x2(low: f32, high: f32) -> u32 {
  return pack2x16float(vec2f(vec2<f16>(vec2f(low, high))));
}

fn widen_half(bits: u32) -> f32 {
  return unpack2x16float(bits + arguments.zero).x;
}

fn narrow_to_half(x: f32) -> u32 {
  return cast_f32_to_f16x2(x, 0.0f);
}

fn add_f16x2(a: u32, b: u32) -> u32 {
  return pack2x16float(vec2f(halves(a) + halves(b)));
}

// Flipping the signs as bits keeps `x - x` from being folded.
fn subtract_f16x2(a: u32, b: u32) -> u32 {
  return add_f16x2(a, b ^ 0x80008000u);
}

fn multiply_f16x2(a: u32, b: u32) -> u32 {
  return pack2x16float(vec2f(halves(a) * halves(b)));
}
