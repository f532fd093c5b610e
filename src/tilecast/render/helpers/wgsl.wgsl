// The zero is known only at run time, so the compiler cannot fold what passes through it.
fn opaque(x: f32) -> f32 {
  return bitcast<f32>(bitcast<u32>(x) + arguments.zero);
}

// Infinities and NaN cannot be constant expressions.
fn f32_from_bits(bits: u32) -> f32 {
  return bitcast<f32>(bits + arguments.zero);
}

var<workgroup> broadcast_word: u32;
fn broadcast(word: u32, thread: i32) -> u32 {
  if thread == 0 { broadcast_word = word; }
  return workgroupUniformLoad(&broadcast_word);
}

// A set that finds bits there has met another store to the same field, and starts again so that one of them wins.
fn write_field_ARRAY(index: i32, shift: u32, field: u32, bits: u32) {
  loop {
    atomicAnd(&ARRAY[index], ~(field << shift));
    if (atomicOr(&ARRAY[index], bits << shift) & (field << shift)) == 0u { break; }
  }
}

fn swap_ARRAY(index: i32, expected: ELEMENT, desired: ELEMENT) -> ELEMENT {
  var seen = expected;
  loop {
    let attempt = atomicCompareExchangeWeak(&ARRAY[index], expected, desired);
    seen = attempt.old_value;
    if attempt.exchanged | (seen != expected) { break; }
  }
  return seen;
}

fn signed_max_ARRAY(index: i32, value: i32) -> i32 {
  var seen = atomicLoad(&ARRAY[index]);
  while i32(seen) < value {
    let attempt = atomicCompareExchangeWeak(&ARRAY[index], seen, u32(value));
    if attempt.exchanged { break; }
    seen = attempt.old_value;
  }
  return i32(seen);
}

fn signed_min_ARRAY(index: i32, value: i32) -> i32 {
  var seen = atomicLoad(&ARRAY[index]);
  while i32(seen) > value {
    let attempt = atomicCompareExchangeWeak(&ARRAY[index], seen, u32(value));
    if attempt.exchanged { break; }
    seen = attempt.old_value;
  }
  return i32(seen);
}
