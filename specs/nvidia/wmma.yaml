# NVIDIA's warp-level WMMA. NVIDIA leaves its fragment layouts unspecified.
version: 1

shared:
  wmma: &wmma
    family: wmma
    aliases: [$OP]
    shape: {m: $M, n: $N, k: $K}
    lanes: 32
    a: {type: $t, layout: opaque}
    b: {type: $t, layout: opaque}
    c: {type: $tc, layout: opaque}
    binding: {ptx: "$OP $d, $a, $b, $c;"}
  shapes: &shapes [{M: 16, N: 16, K: 16}, {M: 32, N: 8, K: 16}, {M: 8, N: 32, K: 16}]
  overflow: &overflow
  - {SAT: "", sat: "", model: nvidia_wrap}
  - {SAT: _SATURATE, sat: .satfinite, model: nvidia_saturate}
  integer_op: &integer_op {OP: ["wmma.mma.sync.aligned.row.col.m${M}n${N}k$K.s32.$t.$t.s32$sat"]}
  since_sm75: &since_sm75 {sm75: $model, sm80: $model, sm86: $model, sm89: $model, sm90: $model, sm100: $model, sm120: $model}

atoms:
- <<: *wmma
  name: SM70_WMMA_${M}x${N}x16_${TC}F16F16$TC
  for:
  - *shapes
  - [{TC: F32, tc: f32, t: f16}, {TC: F16, tc: f16, t: f16}]
  - {OP: ["wmma.mma.sync.aligned.row.col.m${M}n${N}k16.$tc.$tc"]}
  arithmetic:
    {sm70: sm70_$tc, sm75: sm80_$tc, sm80: sm80_$tc, sm86: sm80_$tc, sm89: sm80_$tc,
     sm90: sm90_$tc, sm100: sm90_$tc, sm120: sm90_$tc}

- <<: *wmma
  name: SM70_WMMA_${M}x${N}x16_${TD}F16F16$TC
  for:
  - *shapes
  - [{TD: F32, td: f32, TC: F16, tc: f16, t: f16, model: widened}, {TD: F16, td: f16, TC: F32, tc: f32, t: f16, model: narrowed}]
  - {OP: ["wmma.mma.sync.aligned.row.col.m${M}n${N}k16.$td.$tc"]}
  d: {type: $td, layout: opaque}
  arithmetic:
    {sm70: sm70_$model, sm75: sm80_$model, sm80: sm80_$model, sm86: sm80_$model, sm89: sm80_$model,
     sm90: sm90_$model, sm100: sm90_$model, sm120: sm90_$model}

- <<: *wmma
  name: SM80_WMMA_${M}x${N}x16_F32BF16BF16F32
  for:
  - *shapes
  - [{t: bf16, tc: f32, OP: "wmma.mma.sync.aligned.row.col.m${M}n${N}k16.f32.bf16.bf16.f32"}]
  arithmetic: {sm80: sm80_f32, sm86: sm80_f32, sm89: sm80_f32, sm90: sm90_f32, sm100: sm90_f32, sm120: sm90_f32}

# Two steps of 4 everywhere, also where mma.sync m16n8k8 is one step of 8.
- <<: *wmma
  name: SM80_WMMA_16x16x8_F32TF32TF32F32
  for: [[{M: 16, N: 16, K: 8, t: tf32, tc: f32, OP: wmma.mma.sync.aligned.row.col.m16n16k8.f32.tf32.tf32.f32}]]
  arithmetic:
    {sm80: sm80_tf32, sm86: sm80_tf32, sm89: sm80_tf32,
     sm90: sm90_wmma_tf32, sm100: sm90_wmma_tf32, sm120: sm90_wmma_tf32}

- <<: *wmma
  name: SM80_WMMA_8x8x4_F64F64F64F64
  for: [[{M: 8, N: 8, K: 4, t: f64, tc: f64, OP: wmma.mma.sync.aligned.row.col.m8n8k4.f64.f64.f64.f64}]]
  arithmetic:
    {sm80: nvidia_f64, sm86: nvidia_f64, sm89: nvidia_f64, sm90: nvidia_f64, sm100: nvidia_f64, sm120: nvidia_f64}

- <<: *wmma
  name: SM75_WMMA_${M}x${N}x16_S32$T${T}S32$SAT
  for: [*shapes, [{T: S8, t: s8, tc: s32}, {T: U8, t: u8, tc: s32}], *overflow, *integer_op]
  arithmetic: *since_sm75

- <<: *wmma
  name: SM75_WMMA_8x8x32_S32$T${T}S32$SAT
  for: [[{M: 8, N: 8, K: 32, tc: s32}], [{T: S4, t: s4}, {T: U4, t: u4}], *overflow, *integer_op]
  arithmetic: *since_sm75
