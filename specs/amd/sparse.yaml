# AMD's 2:4 sparse SMFMAC and SWMMAC. Each computes as the dense instruction of half its K does, on the kept products.
# The index register holds up to four sets, of which the selector picks one.
# CDNA3's and RDNA4's layouts follow AMD's Matrix Instruction Calculator, and CDNA4's its rocjitsu emulator.
version: 1

shared:
  types:
  - &f32 {CD: F32, cd: f32, out: f32, cd_carrier: float}
  - &s32 {CD: S32, cd: s32, out: i32, cd_carrier: int}
  - &f16 {TA: F16, ta: f16, TB: F16, tb: f16, in: f16, carrier: _Float16}
  - &bf16 {TA: BF16, ta: bf16, TB: BF16, tb: bf16, in: bf16, carrier: short}
  - &i8 {<<: *s32, TA: S8, ta: s8, TB: S8, tb: s8, in: i8, carrier: int, model: amd_wrap, grade: documented}
  - &fp8 {<<: *f32, in: "${in_a}_$in_b", carrier: int}
  - &a_fp8 [{TA: E4M3$FNUZ, ta: e4m3$fnuz, in_a: fp8}, {TA: E5M2$FNUZ, ta: e5m2$fnuz, in_a: bf8}]
  - &b_fp8 [{TB: E4M3$FNUZ, tb: e4m3$fnuz, in_b: fp8}, {TB: E5M2$FNUZ, tb: e5m2$fnuz, in_b: bf8}]

  # Tiles are S x S, with G groups of lanes. A lane holds KEPT values of a row of A, and runs of RUN k of a column of B.
  shapes:
  - &of_4 {KEPT: 4, SETS: 4, K2: 16, K4: 32}
  - &of_8 {KEPT: 8, SETS: 2, K2: 32, K4: 64}
  - &of_16 {KEPT: 16, SETS: 1, K2: 64, K4: 128}
  - &tiles
    - {S: 32, G: 2, K: $K2, C: {lane: 32:n 2:4m, slot: 4:m 4:8m}, HALF: $RUN2}
    - {S: 16, G: 4, K: $K4, C: {lane: 16:n 4:4m, slot: 4:m}, HALF: $RUN4}
  - &runs_of_8 {RUN: 8, RUN2: 16, RUN4: 32}
  - &runs_of_16 {RUN: 16, RUN2: 32, RUN4: 64}

  smfmac: &smfmac
    family: mfma
    aliases: ["v_smfmac_${out}_${S}x${S}x${K}_$in"]
    shape: {m: $S, n: $S, k: $K}
    lanes: 64
    a: {type: $ta, carrier: $carrier, layout: {lane: "$S:m $G:${KEPT}k", slot: $KEPT:k}}
    b: {type: $tb, carrier: $carrier, layout: {lane: "$S:n $G:${RUN}k", slot: "$RUN:k rest:${HALF}k"}}
    c: {type: $cd, carrier: $cd_carrier, layout: $C}
    sparse: {group: 4, carrier: int, index: {lane: "$S:m $G:${KEPT}k", slot: $KEPT:k $SETS:select}}
    note: $note
    binding: {hip: "$d = __builtin_amdgcn_smfmac_${out}_${S}x${S}x${K}_$in($a, $b, $c, $index, 0, $selector);"}
  notes:
  - &guessed
    grade: assumed
    note: "Assumed: no bits of SMFMAC are public, so this is the dense model on the kept products. `mmaengine probe` can settle it."
  - &exact {note: ""}
  cdna3: &cdna3
    <<: *smfmac
    name: CDNA3_${S}x${S}x${K}_$CD$TA$TB${CD}_SPARSE
    arithmetic: {gfx942: $model}
    evidence: {gfx942: $grade}
  cdna4: &cdna4
    <<: *smfmac
    name: CDNA4_${S}x${S}x${K}_$CD$TA$TB${CD}_SPARSE
    arithmetic: {gfx950: $model}
    evidence: {gfx950: $grade}

  # SWMMAC. How lanes share out k depends on the type and the wave's size. A's digits serve the index too.
  rdna4_k:
  - &16_bits {a32: 2:4k, a_slot32: 4:k 2:8k, b32: 2:8k, b_slot32: 8:k 2:16k, sets32: 2,
              a64: 4:4k, a_slot64: 4:k, b64: 4:8k, b_slot64: 8:k, sets64: 4, K: 32}
  - &8_bits {a32: 2:8k, a_slot32: 8:k, b32: 2:16k, b_slot32: 16:k, sets32: 2,
             a64: 2:8k 2:4k, a_slot64: 4:k, b64: 2:16k 2:8k, b_slot64: 8:k, sets64: 4, K: 32}
  - &4_bits {<<: *8_bits, a64: 2:8k 2:pad, a_slot64: 8:k, sets64: 2}
  - &4_bits_k64 {a32: 2:16k, a_slot32: 16:k, b32: 2:32k, b_slot32: 32:k, sets32: 1,
                 a64: 2:16k 2:8k, a_slot64: 8:k, b64: 2:32k 2:16k, b_slot64: 16:k, sets64: 2, K: 64}
  waves: &waves
  - {W: 32, WAVE: "", A: $a32, A_SLOT: $a_slot32, B: $b32, B_SLOT: $b_slot32, SETS: $sets32,
     C: {lane: 16:n 2:8m, slot: 8:m}}
  - {W: 64, WAVE: _W64, A: $a64, A_SLOT: $a_slot64, B: $b64, B_SLOT: $b_slot64, SETS: $sets64,
     C: {lane: 16:n 2:8m 2:4m, slot: 4:m}}
  # The builtins take set 0, and the compiler turns a shift into the instruction's index_key.
  call: &call
  - {CALL: "__builtin_amdgcn_swmmac_${out}_16x16x${K}_${in}_w$W", SET: "(unsigned)$index >> $selector * 32 / $SETS"}
  swmmac: &swmmac
    name: RDNA4_16x16x${K}_$CD$TA$TB${CD}_SPARSE$WAVE
    family: rdna_wmma
    shape: {m: 16, n: 16, k: $K}
    lanes: $W
    a: {type: $ta, carrier: $carrier, layout: {lane: 16:m $A, slot: $A_SLOT}}
    b: {type: $tb, carrier: $carrier, layout: {lane: 16:n $B, slot: $B_SLOT}}
    c: {type: $cd, carrier: $cd_carrier, layout: $C}
    sparse: {group: 4, carrier: int, index: {lane: 16:m $A, slot: $A_SLOT $SETS:select}}
    arithmetic: {gfx1201: $model}
    evidence: {gfx1201: $grade}
    note: >-
      The dense model on the kept products, as in AMD's rocjitsu emulator. Of the forms graded recorded, it captured
      6 to 140 outputs on a gfx1201.
    binding: {hip: "$d = $CALL($a, $b, $c, $SET);"}

atoms:
- <<: *cdna3
  for:
  - - {<<: [*f32, *f16, *of_4, *runs_of_8, *guessed], model: cdna3_f16}
    - {<<: [*f32, *bf16, *of_4, *runs_of_8, *guessed], model: cdna3_f16}
    - {<<: [*i8, *of_8, *runs_of_16, *exact]}
  - *tiles

- <<: *cdna3
  for: [[{FNUZ: FNUZ, fnuz: fnuz}], *a_fp8, *b_fp8, [{<<: [*fp8, *of_8, *runs_of_16, *guessed], model: cdna3_fp8}], *tiles]

- <<: *cdna4
  for:
  - - {<<: [*f32, *f16, *of_4, *runs_of_8, *guessed], model: cdna4_f16}
    - {<<: [*f32, *f16, *of_8, *runs_of_8, *guessed], model: cdna4_f16}
    - {<<: [*f32, *bf16, *of_4, *runs_of_8, *guessed], model: cdna4_f16}
    - {<<: [*f32, *bf16, *of_8, *runs_of_8, *guessed], model: cdna4_f16, carrier: __bf16}
    - {<<: [*i8, *of_8, *runs_of_16, *exact]}
    - {<<: [*i8, *of_16, *runs_of_16, *exact]}
  - *tiles

- <<: *cdna4
  for:
  - [{FNUZ: "", fnuz: ""}]
  - *a_fp8
  - *b_fp8
  - [{<<: [*fp8, *runs_of_16, *guessed], model: cdna4_fp8}]
  - [*of_8, *of_16]
  - *tiles

- <<: *swmmac
  for:
  - - {<<: [*f32, *f16], model: rdna4_f32, grade: recorded}
    - {<<: [*f32, *bf16], model: rdna4_f32, grade: published}
    - {<<: *f16, CD: F16, cd: f16, out: f16, cd_carrier: _Float16, model: rdna4_f16, grade: published}
    - {<<: *bf16, CD: BF16, cd: bf16, out: bf16, cd_carrier: short, model: rdna4_bf16, grade: published}
  - [*16_bits]
  - *waves
  - *call

- <<: *swmmac
  for:
  - {model: [rdna4_fp8]}
  - - {TA: E4M3, ta: e4m3, in_a: fp8, TB: E4M3, tb: e4m3, in_b: fp8, grade: recorded}
    - {TA: E4M3, ta: e4m3, in_a: fp8, TB: E5M2, tb: e5m2, in_b: bf8, grade: published}
    - {TA: E5M2, ta: e5m2, in_a: bf8, TB: E4M3, tb: e4m3, in_b: fp8, grade: published}
    - {TA: E5M2, ta: e5m2, in_a: bf8, TB: E5M2, tb: e5m2, in_b: bf8, grade: published}
  - [{<<: [*fp8, *8_bits]}]
  - *waves
  - *call

- <<: *swmmac
  name: RDNA4_16x16x${K}_S32$TA${TB}S32${CLAMP}_SPARSE$WAVE
  for:
  - - {<<: *8_bits, BITS: 8, form: iu8}
    - {<<: *4_bits, BITS: 4, form: iu4}
    - {<<: *4_bits_k64, BITS: 4, form: iu4_k32}
  - [{<<: *s32, in: iu$BITS, carrier: int}]
  - *waves
  - [{TA: S$BITS, ta: s$BITS, a_signed: "true"}, {TA: U$BITS, ta: u$BITS, a_signed: "false"}]
  - [{TB: S$BITS, tb: s$BITS, b_signed: "true"}, {TB: U$BITS, tb: u$BITS, b_signed: "false"}]
  - - {CLAMP: "", clamp: "false", model: amd_wrap, grade: documented}
    - {CLAMP: _SATURATE, clamp: "true", model: "rdna4_${form}_saturate", grade: recorded}
  - *call
  binding: {hip: "$d = $CALL($a_signed, $a, $b_signed, $b, $c, $SET, $clamp);"}
