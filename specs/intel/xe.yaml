# The matrix_mad builtins of Khronos's cl_intel_subgroup_matrix_multiply_accumulate and its _tf32 sibling.
# N is the sub-group size: 16 on pvc and bmg, 8 on dg2. Each lane holds one column of B, C and D.
version: 1

shared:
  rows: &rows {M: [1, 2, 4, 8]}

  # A lane holds P consecutive k of each row of A, in one `word`.
  sub_groups:
  - &of_16 {N: 16, word: short, P: $P16, MODELS: {pvc: $xe, bmg: $xe2}}
  - &of_8 {N: 8, word: int, P: $P8, MODELS: {dg2: $xe}}

  types:
  - &f16 {T: F16, t: f16, P16: 1, P8: 2, xe: xe_f16, xe2: xe_f16}
  - &bf16 {T: BF16, t: bf16, P16: 1, P8: 2, xe: xe_bf16, xe2: xe2_bf16}

  matrix_mad: &matrix_mad
    family: matrix_mad
    shape: {m: $M, n: $N, k: 16}
    lanes: $N
    a: {type: $t, carrier: $word, layout: &a {lane: "$N:${P}k", slot: $P:k $M:m}}
    b: {type: $t, carrier: int, layout: &b {lane: $N:n, slot: rest:k}}
    c: {type: f32, carrier: float, layout: &c {lane: $N:n, slot: $M:m}}
    arithmetic: $MODELS
    binding: {opencl: "$d = intel_sub_group_${t}_${t}_matrix_mad_k16($a, $b, $c);"}

atoms:
- <<: *matrix_mad
  name: XE_${M}x${N}x16_F32$T${T}F32
  for: [[*f16, *bf16], [*of_16, *of_8], *rows]

- <<: *matrix_mad
  name: XE_${M}x16x16_$T$T$T$T
  for:
  - - {<<: *f16, carrier: half, xe: xe_f16_f16, xe2: xe_f16_f16}
    - {<<: *bf16, carrier: short, xe: xe_bf16_bf16, xe2: xe2_bf16_bf16}
  - [*of_16]
  - *rows
  c: {type: $t, carrier: $carrier, layout: *c}

- <<: *matrix_mad
  name: XE_${M}x16x8_F32TF32TF32F32
  for: [{N: [16]}, *rows]
  shape: {m: $M, n: 16, k: 8}
  a: {type: tf32, carrier: float, layout: {lane: 8:k 2:m, slot: rest:2m, overhang: idle}}  # M=1 ignores lanes 8-15
  b: {type: tf32, carrier: float, layout: *b}
  arithmetic: {pvc: xe_tf32, bmg: xe2_tf32}
  binding: {opencl: "$d = intel_sub_group_tf32_tf32_matrix_mad_k8($a, $b, $c);"}

- <<: *matrix_mad
  name: XE_${M}x${N}x${K}_S32$TA${TB}S32
  for:
  - [{BITS: 8, K: 32, P16: 2, P8: 4}, {BITS: 4, K: 64, P16: 4, P8: 8}]
  - [{xe: xe_wrap, xe2: xe_wrap}]
  - [*of_16, *of_8]
  - - {TA: S$BITS, ta: s$BITS, in_a: i$BITS, a_carrier: $word}
    - {TA: U$BITS, ta: u$BITS, in_a: u$BITS, a_carrier: u$word}
  - - {TB: S$BITS, tb: s$BITS, in_b: i$BITS, b_carrier: int}
    - {TB: U$BITS, tb: u$BITS, in_b: u$BITS, b_carrier: uint}
  - *rows
  shape: {m: $M, n: $N, k: $K}
  a: {type: $ta, carrier: $a_carrier, layout: *a}
  b: {type: $tb, carrier: $b_carrier, layout: *b}
  c: {type: s32, carrier: int, layout: *c}
  binding: {opencl: "$d = intel_sub_group_${in_a}_${in_b}_matrix_mad_k$K($a, $b, $c);"}
