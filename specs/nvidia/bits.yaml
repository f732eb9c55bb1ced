# NVIDIA's 1-bit instructions. Each adds to C the number of k at which A AND B, or A XOR B, is 1.
version: 1

shared:
  operations:
  - &and {POPC: ANDPOPC, popc: and.popc, model: nvidia_wrap}
  - &xor {POPC: XORPOPC, popc: xor.popc, model: nvidia_xor}
  since_sm80: &since_sm80 {sm80: $model, sm86: $model, sm89: $model, sm90: $model, sm100: $model, sm120: $model}
  since_sm75: &since_sm75 {sm75: $model, <<: *since_sm80}

  sync: &sync
    family: mma.sync
    shape: {m: $M, n: 8, k: $K}
    lanes: 32
    a: {type: u1, layout: {lane: 4:32k 8:m, slot: 32:k rest:8m}}
    b: {type: u1, layout: {lane: 4:32k 8:n, slot: 32:k rest:128k}}
    c: {type: s32, layout: {lane: 4:2n 8:m, slot: 2:n rest:8m}}
    arithmetic: *since_sm80
    binding: {ptx: "mma.sync.aligned.m${M}n8k$K.row.col.s32.b1.b1.s32.$popc $d, $a, $b, $c;"}
  wmma: &wmma
    family: wmma
    shape: {m: 8, n: 8, k: 128}
    lanes: 32
    a: {type: u1, layout: opaque}
    b: {type: u1, layout: opaque}
    c: {type: s32, layout: opaque}
    binding: {ptx: "wmma.mma.$popc.sync.aligned.row.col.m8n8k128.s32.b1.b1.s32 $d, $a, $b, $c;"}

atoms:
- <<: *sync
  name: SM75_8x8x128_S32U1U1S32_XORPOPC
  for: [[{<<: *xor, M: 8, K: 128}]]
  aliases: [SM75_8x8x128_S32U1U1S32_TN_XORPOPC, SM80_8x8x128_S32U1U1S32_TN_XORPOPC]
  arithmetic: *since_sm75

- <<: *sync
  name: SM80_${M}x8x128_S32U1U1S32_$POPC
  for: [{K: [128]}, [{<<: *and, M: 8}, {<<: *and, M: 16}, {<<: *xor, M: 16}]]
  aliases: ["SM80_${M}x8x128_S32U1U1S32_TN_$POPC"]

- <<: *sync
  name: SM80_16x8x256_S32U1U1S32_$POPC
  for: [[{M: 16, K: 256}], [*and, *xor]]
  aliases: [SM80_16x8x256_S32U1U1S32_TN_$POPC]
  a: {type: u1, layout: {lane: 4:32k 8:m, slot: 32:k 2:8m 2:128k}}

- <<: *wmma
  name: SM75_WMMA_8x8x128_S32U1U1S32_XORPOPC
  for: [[*xor]]
  arithmetic: *since_sm75

- <<: *wmma
  name: SM80_WMMA_8x8x128_S32U1U1S32_ANDPOPC
  for: [[*and]]
  arithmetic: *since_sm80

- name: SM90_64x${N}x256_S32U1U1S32_ANDPOPC
  for: [{N: [8, 16, 24, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256]}]
  family: wgmma
  shape: {m: 64, n: $N, k: 256}
  lanes: 128
  a: {type: u1, layout: {lane: 4:32k 8:m 4:16m, slot: 32:k 2:8m 2:128k}}
  b: {type: u1, layout: shared}
  c: {type: s32, layout: {lane: 4:2n 8:m 4:16m, slot: 2:n 2:8m rest:8n}}
  arithmetic: {sm90: nvidia_wrap}
  binding: {ptx: "wgmma.mma_async.sync.aligned.m64n${N}k256.s32.b1.b1.and.popc $d, $a, $b, 1;"}
