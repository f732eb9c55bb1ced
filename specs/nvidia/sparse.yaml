# NVIDIA's sparse mma.sp and wgmma. Each computes as the dense instruction of half its K does, on the kept products.
# The kept values lie as that one's A does, and B continues its pattern. The selector picks the lanes that give the index.
version: 1

shared:
  # Layouts, by the bits that an element takes. tf32 has one element in each register.
  layouts:
  - &tf32 {a_layout: {lane: 4:k 8:m, slot: 2:8m rest:4k}, b_layout: {lane: 4:k 8:n, slot: rest:4k}, group: 2}
  - &16_bits {a_layout: {lane: 4:2k 8:m, slot: 2:k 2:8m rest:8k}, b_layout: {lane: 4:2k 8:n, slot: 2:k rest:8k}, group: 4}
  - &8_bits {a_layout: &a8 {lane: 4:4k 8:m, slot: 4:k 2:8m rest:16k}, b_layout: &b8 {lane: 4:4k 8:n, slot: 4:k rest:16k}, group: 4}
  - &4_bits {a_layout: {lane: 4:8k 8:m, slot: 8:k 2:8m rest:32k}, b_layout: {lane: 4:8k 8:n, slot: 8:k rest:32k}, group: 8}
  shapes:
  - &k8_tf32 {<<: *tf32, K: 8, index_layout: {lane: 4:select 8:m, slot: 4:k 2:8m}}
  - &k16_tf32 {<<: *tf32, K: 16, index_layout: {lane: 2:4k 2:select 8:m, slot: 4:k 2:8m}}
  - &k16_16 {<<: *16_bits, K: 16, index_layout: {lane: 4:select 8:m, slot: 8:k 2:8m}}
  - &k32_16 {<<: *16_bits, K: 32, index_layout: {lane: 2:8k 2:select 8:m, slot: 8:k 2:8m}}
  - &k32_8 {<<: *8_bits, K: 32, index_layout: {lane: 2:8m 2:select 8:m, slot: 16:k}}
  - &k64_8 {<<: *8_bits, K: 64, index_layout: {lane: 2:8m 2:16k 8:m, slot: 16:k}}
  - &k64_4 {<<: *4_bits, K: 64, index_layout: {lane: 2:8m 2:select 8:m, slot: 32:k}}
  - &k128_4 {<<: *4_bits, K: 128, index_layout: {lane: 2:8m 2:32k 8:m, slot: 32:k}}

  types:
  - &16_bit_types
    - {TC: F32, tc: f32, TA: F16, ta: f16, TB: F16, tb: f16}
    - {TC: F16, tc: f16, TA: F16, ta: f16, TB: F16, tb: f16}
    - {TC: F32, tc: f32, TA: BF16, ta: bf16, TB: BF16, tb: bf16}
  - &tf32_types [{TC: F32, tc: f32, TA: TF32, ta: tf32, TB: TF32, tb: tf32}]
  - &f32_or_f16 [{TC: F32, tc: f32}, {TC: F16, tc: f16}]
  - &a_fp8 [{TA: E4M3, ta: e4m3}, {TA: E5M2, ta: e5m2}]
  - &b_fp8 [{TB: E4M3, tb: e4m3}, {TB: E5M2, tb: e5m2}]
  - &a_integer [{TA: S$BITS, ta: s$BITS}, {TA: U$BITS, ta: u$BITS}]
  - &b_integer [{TB: S$BITS, tb: s$BITS}, {TB: U$BITS, tb: u$BITS}]
  - &overflow
    - {tc: s32, SAT: "", sat: "", model: nvidia_wrap}
    - {tc: s32, SAT: _SATURATE, sat: .satfinite, model: nvidia_saturate}
  # kind::f8f6f4 gives each element a byte: fp6 takes its low six bits, and fp4 its middle four.
  - &a_narrow
    - {TA: E4M3, ta: e4m3, a_offset: 0}
    - {TA: E5M2, ta: e5m2, a_offset: 0}
    - {TA: E3M2, ta: e3m2, a_offset: 0}
    - {TA: E2M3, ta: e2m3, a_offset: 0}
    - {TA: E2M1, ta: e2m1, a_offset: 2}
  - &b_narrow
    - {TB: E4M3, tb: e4m3, b_offset: 0}
    - {TB: E5M2, tb: e5m2, b_offset: 0}
    - {TB: E3M2, tb: e3m2, b_offset: 0}
    - {TB: E2M3, tb: e2m3, b_offset: 0}
    - {TB: E2M1, tb: e2m1, b_offset: 2}

  sync: &sync
    family: mma.sync
    shape: {m: 16, n: 8, k: $K}
    lanes: 32
    a: {type: $ta, layout: $a_layout}
    b: {type: $tb, layout: $b_layout}
    c: {type: $tc, layout: {lane: 4:2n 8:m, slot: 2:n 2:8m}}
    sparse: {group: $group, index: $index_layout}
    binding: {ptx: "mma.sp::ordered_metadata.sync.aligned.m16n8k$K.row.col$form $d, $a, $b, $c, $index, $selector;"}
  form: &form {form: [.$tc.$ta.$tb.$tc]}
  floats: &floats
    <<: *sync
    evidence: {sm80: assumed, sm86: assumed, sm89: assumed, sm100: assumed, sm120: assumed}
    note: &rule On our H100, a sparse instruction is the dense one of half its K. That is assumed of other chips.
  narrow: &narrow
    <<: *sync
    a: {type: $ta, layout: {<<: *a8, slot_bits: 8, offset_bits: $a_offset}}
    b: {type: $tb, layout: {<<: *b8, slot_bits: 8, offset_bits: $b_offset}}
    arithmetic: {sm120: sm100_fp8_$tc}
    evidence: {sm120: assumed}
    note: *rule
  # The lanes and bytes that the selectors {0, 0} read scales from.
  scales: &scales
    a: {lane: 2:8m 2:pad 8:m, slot: rest:k, slot_bits: 8}
    b: {lane: 4:pad 8:n, slot: rest:k, slot_bits: 8}
  scaled_binding: &scaled_binding
    ptx: >-
      mma.sp::ordered_metadata.sync.aligned.m16n8k$K.row.col$form $d, $a, $b, $c, $index, $selector,
      $scale_a, {0, 0}, $scale_b, {0, 0};

  wgmma: &wgmma
    name: SM90_64x${N}x${K}_$TC$TA$TB${TC}_SPARSE
    family: wgmma
    shape: {m: 64, n: $N, k: $K}
    lanes: 128
    a: {type: $ta, layout: {lane: 4:4k 8:m 4:16m, slot: 4:k 2:8m 2:16k}}
    b: {type: $tb, layout: shared}
    c: {type: $tc, layout: {lane: 4:2n 8:m 4:16m, slot: 2:n 2:8m rest:8n}}
    sparse: {group: 4, index: {lane: 2:8m 2:16k 8:m 4:16m, slot: 16:k}}
    # D starts as C. The numbers after the selector say: add to D, keep A's sign, keep B's sign.
    binding: {ptx: "wgmma.mma_async.sp.sync.aligned.m64n${N}k$K.$tc.$ta.$tb $d, $a, $b, $index, $selector, 1, 1, 1;"}
  widths: &widths
    N: [8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 88, 96, 104, 112, 120, 128,
        136, 144, 152, 160, 168, 176, 184, 192, 200, 208, 216, 224, 232, 240, 248, 256]

atoms:
- <<: *floats
  name: SM80_16x8x${K}_$TC$TA$TB${TC}_SPARSE
  for: [[*k16_16, *k32_16], *16_bit_types, *form]
  arithmetic: {sm80: sm80_$tc, sm86: sm80_$tc, sm89: sm80_$tc, sm90: sm90_$tc, sm100: sm90_$tc, sm120: sm90_$tc}

- <<: *floats
  name: SM80_16x8x${K}_F32TF32TF32F32_SPARSE
  for: [[*k8_tf32, *k16_tf32], *tf32_types, *form]
  arithmetic: {sm80: sm80_tf32, sm86: sm80_tf32, sm89: sm80_tf32, sm90: sm90_tf32, sm100: sm90_tf32, sm120: sm90_tf32}

# sm90 and sm100 widen fp8 and run it on the f16 unit. Only sm120 has it with an f16 result.
- <<: *floats
  name: SM89_16x8x64_F32$TA${TB}F32_SPARSE
  for: [[{<<: *k64_8, tc: f32}], *a_fp8, *b_fp8, *form]
  arithmetic: {sm89: sm89_fp8_f32, sm90: sm90_fp8_via_f16_f32, sm100: sm90_fp8_via_f16_f32, sm120: sm100_fp8_f32}
  evidence: {sm89: assumed, sm100: assumed, sm120: assumed}

- <<: *sync
  name: SM80_16x8x${K}_S32$TA${TB}S32${SAT}_SPARSE
  for:
  - [{<<: *k32_8, BITS: 8}, {<<: *k64_8, BITS: 8}, {<<: *k64_4, BITS: 4}, {<<: *k128_4, BITS: 4}]
  - *a_integer
  - *b_integer
  - *overflow
  - {form: [$sat.s32.$ta.$tb.s32]}
  arithmetic: {sm80: $model, sm86: $model, sm89: $model, sm90: $model, sm100: $model, sm120: $model}

- <<: *narrow
  name: SM120_16x8x64_$TC$TA$TB${TC}_SPARSE
  for: [[*k64_8], *f32_or_f16, *a_narrow, *b_narrow, {form: [".kind::f8f6f4.$tc.$ta.$tb.$tc"]}]

# A scale covers as many kept values as a dense one, and so twice the k.
- <<: *narrow
  name: SM120_16x8x64_F32$TA${TB}F32_MX_SPARSE
  for:
  - [{<<: *k64_8, tc: f32}]
  - *a_narrow
  - *b_narrow
  - {form: [".kind::mxf8f6f4.block_scale.scale_vec::1X.f32.$ta.$tb.f32.ue8m0"]}
  scale: {type: ue8m0, block: 64, <<: *scales}
  binding: *scaled_binding

- <<: *sync
  name: SM120_16x8x128_F32E2M1E2M1F32_${SCALING}_SPARSE
  for:
  - [{<<: *k128_4, tc: f32, ta: e2m1, tb: e2m1}]
  - [{SCALING: MX, kind: mxf4, ts: ue8m0, block: 64, vector: 2X},
     {SCALING: MX16, kind: mxf4nvf4, ts: ue8m0, block: 32, vector: 4X},  # CUDA 13.0 does not yet assemble it
     {SCALING: NV, kind: mxf4nvf4, ts: ue4m3, block: 32, vector: 4X}]
  - {form: [".kind::$kind.block_scale.scale_vec::$vector.f32.e2m1.e2m1.f32.$ts"]}
  scale: {type: $ts, block: $block, <<: *scales}
  arithmetic: {sm120: sm100_mxf4}
  evidence: {sm120: assumed}
  note: *rule
  binding: *scaled_binding

- <<: *wgmma
  for: [*widths, {K: [32]}, *16_bit_types]
  a: {type: $ta, layout: {lane: 4:2k 8:m 4:16m, slot: 2:k 2:8m 2:8k}}
  sparse: {group: 4, index: {lane: 2:8k 2:select 8:m 4:16m, slot: 8:k 2:8m}}
  arithmetic: {sm90: sm90_$tc}
  binding:
    ptx: wgmma.mma_async.sp.sync.aligned.m64n${N}k32.$tc.$ta.$tb $d, $a, $b, $index, $selector, 1, 1, 1, $transpose;

- <<: *wgmma
  for: [*widths, {K: [16]}, *tf32_types]
  a: {type: tf32, layout: {lane: 4:k 8:m 4:16m, slot: 2:8m 2:4k}}
  sparse: {group: 2, index: {lane: 2:4k 2:select 8:m 4:16m, slot: 4:k 2:8m}}
  arithmetic: {sm90: sm90_tf32}

- <<: *wgmma
  for: [*widths, {K: [64]}, *f32_or_f16, *a_fp8, *b_fp8]
  arithmetic: {sm90: sm90_fp8_$tc}

- <<: *wgmma
  name: SM90_64x${N}x64_S32$TA${TB}S32${SAT}_SPARSE
  for:
  - {N: [8, 16, 24, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256]}
  - [{K: 64, BITS: 8}]
  - *a_integer
  - *b_integer
  - *overflow
  arithmetic: {sm90: $model}
  binding: {ptx: "wgmma.mma_async.sp.sync.aligned.m64n${N}k64$sat.s32.$ta.$tb $d, $a, $b, $index, $selector, 1;"}
