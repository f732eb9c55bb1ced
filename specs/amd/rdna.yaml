# WMMA on RDNA3 and RDNA4, in both wave sizes. Layouts follow AMD's Matrix Instruction Calculator.
# A mnemonic is the alias of one atom only, the wave32, signed, wrapping one: each factor passes it on or drops it.
version: 1

shared:
  types:
  - &f16 {T: F16, t: f16, carrier: _Float16}
  - &bf16 {T: BF16, t: bf16, carrier: short}

  integer_forms:
  - &a_sign
    - {TA: S$BITS, ta: s$BITS, a_signed: "true", if_a: $if_wave32}
    - {TA: U$BITS, ta: u$BITS, a_signed: "false", if_a: []}
  - &b_sign
    - {TB: S$BITS, tb: s$BITS, b_signed: "true", if_b: $if_a}
    - {TB: U$BITS, tb: u$BITS, b_signed: "false", if_b: []}
  - &wrap {CLAMP: "", clamp: "false", model: amd_wrap, ALIASES: $if_b}
  - &saturate {CLAMP: _SATURATE, clamp: "true", ALIASES: []}

  waves:
  - &wave32 {W: 32, WAVE: "", if_wave32: [v_wmma_$op]}
  - &wave64 {W: 64, WAVE: _W64, if_wave32: []}

  # Every 16 lanes hold all of A and B.
  rdna3_waves: &rdna3_waves
  - {<<: *wave32, ABOVE: 2:copy, SLOT: 16:k, C_LANE: 16:n 2:m, C_SLOT: 8:2m}
  - {<<: *wave64, ABOVE: 4:copy, SLOT: 16:k, C_LANE: 16:n 4:m, C_SLOT: 4:4m}

  # How A and B share out k depends on the type. The order matters: it decides which products are summed first.
  rdna4_waves: &rdna4_waves
  - {<<: *wave32, ABOVE: $above32, SLOT: $slot32, C_LANE: 16:n 2:8m, C_SLOT: 8:m}
  - {<<: *wave64, ABOVE: $above64, SLOT: $slot64, C_LANE: 16:n 2:8m 2:4m, C_SLOT: 4:m}
  rdna4_k:
  - &16_bits {above32: 2:4k, slot32: 4:k 2:8k, above64: 4:4k, slot64: 4:k}
  - &8_bits {above32: 2:8k, slot32: 8:k, above64: 2:8k 2:4k, slot64: 4:k}
  - &4_bits {above32: 2:8k, slot32: 8:k, above64: 2:8k 2:pad, slot64: 8:k}
  - &4_bits_k32 {above32: 2:16k, slot32: 16:k, above64: 2:16k 2:8k, slot64: 8:k}

  wmma: &wmma
    family: rdna_wmma
    aliases: $if_wave32
    shape: {m: 16, n: 16, k: 16}
    lanes: $W
    a: {type: $t, carrier: $carrier, layout: &a {lane: 16:m $ABOVE, slot: $SLOT}}
    b: {type: $t, carrier: $carrier, layout: &b {lane: 16:n $ABOVE, slot: $SLOT}}
    c: {type: f32, carrier: float, layout: &c {lane: $C_LANE, slot: $C_SLOT}}

  integer: &integer
    <<: *wmma
    aliases: $ALIASES
    a: &packed_a {type: $ta, carrier: int, layout: *a}
    b: &packed_b {type: $tb, carrier: int, layout: *b}
    c: {type: s32, carrier: int, layout: *c}

atoms:
- <<: *wmma
  name: RDNA3_16x16x16_F32$T${T}F32$WAVE
  for: [[*f16, *bf16], {op: [f32_16x16x16_$t]}, *rdna3_waves]
  arithmetic: {gfx1100: rdna3_f32}
  binding: {hip: "$d = __builtin_amdgcn_wmma_${op}_w$W($a, $b, $c);"}

- <<: *wmma
  name: RDNA3_16x16x16_$T$T$T$T$WAVE
  for: [[*f16, *bf16], {op: ["${t}_16x16x16_$t"]}, *rdna3_waves]
  c: {type: $t, carrier: $carrier, layout: {lane: $C_LANE, slot: 2:pad $C_SLOT}}  # the low half of each register
  arithmetic: {gfx1100: rdna3_$t}
  binding: {hip: "$d = __builtin_amdgcn_wmma_${op}_w$W($a, $b, $c, false);"}

- <<: *integer
  name: RDNA3_16x16x16_S32$TA${TB}S32$CLAMP$WAVE
  for:
  - {BITS: [8, 4]}
  - {op: [i32_16x16x16_iu$BITS]}
  - *rdna3_waves
  - *a_sign
  - *b_sign
  - [*wrap, {<<: *saturate, model: "rdna3_iu${BITS}_saturate"}]
  arithmetic: {gfx1100: $model}
  binding: {hip: "$d = __builtin_amdgcn_wmma_${op}_w$W($a_signed, $a, $b_signed, $b, $c, $clamp);"}

- &rdna4
  <<: *wmma
  name: RDNA4_16x16x16_F32$T${T}F32$WAVE
  for: [[*f16, *bf16], [{<<: *16_bits, op: f32_16x16x16_$t}], *rdna4_waves]
  arithmetic: {gfx1201: rdna4_f32}
  binding: {hip: "$d = __builtin_amdgcn_wmma_${op}_w${W}_gfx12($a, $b, $c);"}

- <<: *rdna4
  name: RDNA4_16x16x16_$T$T$T$T$WAVE
  for: [[*f16, *bf16], [{<<: *16_bits, op: "${t}_16x16x16_$t"}], *rdna4_waves]
  c: {type: $t, carrier: $carrier, layout: *c}
  arithmetic: {gfx1201: rdna4_$t}

- <<: *rdna4
  name: RDNA4_16x16x16_F32$TA${TB}F32$WAVE
  for:
  - [{TA: E4M3, ta: e4m3, in_a: fp8}, {TA: E5M2, ta: e5m2, in_a: bf8}]
  - [{TB: E4M3, tb: e4m3, in_b: fp8}, {TB: E5M2, tb: e5m2, in_b: bf8}]
  - [{<<: *8_bits, op: "f32_16x16x16_${in_a}_$in_b"}]
  - *rdna4_waves
  a: *packed_a
  b: *packed_b
  arithmetic: {gfx1201: rdna4_fp8}

- <<: *integer
  name: RDNA4_16x16x${K}_S32$TA${TB}S32$CLAMP$WAVE
  for:
  - - {<<: *8_bits, BITS: 8, K: 16, form: iu8}
    - {<<: *4_bits, BITS: 4, K: 16, form: iu4}
    - {<<: *4_bits_k32, BITS: 4, K: 32, form: iu4_k32}
  - {op: ["i32_16x16x${K}_iu$BITS"]}
  - *rdna4_waves
  - *a_sign
  - *b_sign
  - [*wrap, {<<: *saturate, model: "rdna4_${form}_saturate"}]
  shape: {m: 16, n: 16, k: $K}
  arithmetic: {gfx1201: $model}
  binding: {hip: "$d = __builtin_amdgcn_wmma_${op}_w${W}_gfx12($a_signed, $a, $b_signed, $b, $c, $clamp);"}
