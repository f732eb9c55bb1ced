# yaml-language-server: $schema=../schema.json
version: 1
# No public source fixes these bits. The one measurement (f16 on Xe2) found 99% of results equal to the exact sum rounded
# once, and the rest just below it. One step over all of K, with terms rounded down to 28 bits, does both; a chain of
# rounded stages does neither. docs/rounding.md has the figures.
shared:
- &step {kind: fused, group: 16, alignment_bits: 28, alignment_rounding: down, rounding: nearest_even,
         input_subnormals: keep, accumulator_subnormals: keep, nan: 0x7fc00000}
- &flushing {input_subnormals: flush}   # before Xe2 there is no switch for bf16 and tf32 subnormals
- &to_bf16 {narrowing: nearest_even, nan: 0x7fc0}
- &guess "Assumed: no public source fixes Intel's float bits, so expect a real card to differ. `mmaengine probe` can settle it."

models:
- {name: xe_f16, arithmetic: *step, evidence: {pvc: assumed, bmg: assumed, dg2: assumed}, note: *guess}
- name: xe_f16_f16
  arithmetic: {<<: *step, narrowing: nearest_even, nan: 0x7e00}
  evidence: {pvc: assumed, bmg: assumed}
  note: *guess
- {name: xe_bf16, arithmetic: {<<: [*flushing, *step]}, evidence: {pvc: assumed, dg2: assumed}, note: *guess}
- {name: xe_bf16_bf16, arithmetic: {<<: [*flushing, *to_bf16, *step]}, evidence: {pvc: assumed}, note: *guess}
- {name: xe_tf32, arithmetic: {<<: [*flushing, *step], group: 8}, evidence: {pvc: assumed}, note: *guess}
- {name: xe2_bf16, arithmetic: *step, evidence: {bmg: assumed}, note: *guess}
- {name: xe2_bf16_bf16, arithmetic: {<<: [*to_bf16, *step]}, evidence: {bmg: assumed}, note: *guess}
- {name: xe2_tf32, arithmetic: {<<: *step, group: 8}, evidence: {bmg: assumed}, note: *guess}
- name: xe_wrap
  arithmetic: {kind: integer, saturate: false}
  evidence: {pvc: documented, bmg: documented, dg2: documented}
  note: SPV_INTEL_subgroup_matrix_multiply_accumulate.
