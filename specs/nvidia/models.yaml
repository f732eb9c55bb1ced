# yaml-language-server: $schema=../schema.json
version: 1
shared:
- &step {kind: fused, alignment_rounding: toward_zero, input_subnormals: keep, accumulator_subnormals: keep}
- &f32 {<<: *step, rounding: toward_zero, nan: 0x7fffffff}
- &f16 {<<: *step, rounding: nearest_even, nan: 0x7fff}
- &via_f16 {group: 16, alignment_bits: 25, widen_to: f16, interleave: 2, c_joins: last}
- &others "Recorded: Khattak and Mikaitis, on ordinary values. Published: MMA-Sim (arXiv:2511.10909)."
- &ours "Measured: our H100, CUDA 13.0. Recorded: Khattak and Mikaitis, on ordinary values. Published: MMA-Sim (arXiv:2511.10909)."
- &ptx {sm70: documented, sm75: documented, sm80: documented, sm86: documented, sm89: documented, sm90: measured,
        sm100: documented, sm120: documented}

models:
- name: sm70_f32
  arithmetic: {<<: *f32, group: 4, alignment_bits: 23, min_exponent: -131}
  evidence: {sm70: recorded, sm75: published}
  note: *others
- name: sm70_f16
  arithmetic: {<<: *f16, group: 4, alignment_bits: 23, min_exponent: -19}
  evidence: {sm70: recorded, sm75: published}
  note: *others

- name: sm80_f32
  arithmetic: {<<: *f32, group: 8, alignment_bits: 24, min_exponent: -132}
  evidence: &ampere {sm75: published, sm80: recorded, sm86: recorded, sm89: recorded}
  note: *others
- name: sm80_f16
  arithmetic: {<<: *f16, group: 8, alignment_bits: 24, min_exponent: -20}
  evidence: *ampere
  note: *others
- name: sm80_tf32
  arithmetic: {<<: *f32, group: 4, alignment_bits: 24, min_exponent: -132}
  evidence: {sm80: recorded, sm86: recorded, sm89: recorded}
  note: *others

- name: sm89_fp8_f32
  arithmetic: {<<: *f32, group: 16, alignment_bits: 13, min_exponent: -132, result_bits: 13}
  evidence: {sm89: recorded}
  note: *others
- name: sm89_fp8_f16
  arithmetic: {<<: *f16, group: 16, alignment_bits: 13, min_exponent: -20}
  evidence: {sm89: recorded}
  note: *others

- name: sm90_f32
  arithmetic: {<<: *f32, group: 16, alignment_bits: 25, min_exponent: -133}
  evidence: &hopper {sm90: measured, sm100: recorded, sm120: published}
  note: *ours
- name: sm90_f16
  arithmetic: {<<: *f16, group: 16, alignment_bits: 25, min_exponent: -21}
  evidence: *hopper
  note: *ours
- name: sm90_tf32
  arithmetic: {<<: *f32, group: 8, alignment_bits: 25, min_exponent: -133}
  evidence: *hopper
  note: *ours
- name: sm90_wmma_tf32
  arithmetic: {<<: *f32, group: 4, alignment_bits: 25, min_exponent: -133}
  evidence: *hopper
  note: CUDA 13.0 compiles this WMMA to two instructions of 4 products. Measured on our H100; B200 by Khattak and Mikaitis.

- name: sm90_fp8_f32
  arithmetic: {<<: *f32, group: 32, alignment_bits: 13, min_exponent: -133, result_bits: 13}
  evidence: {sm90: measured}
  note: *ours
- name: sm90_fp8_f16
  arithmetic: {<<: *f16, group: 32, alignment_bits: 13, min_exponent: -21}
  evidence: {sm90: measured}
  note: *ours
- name: sm90_fp8_via_f16_f32
  arithmetic: {<<: [*f32, *via_f16], min_exponent: -133}
  evidence: {sm90: measured, sm100: recorded}
  note: &emulated Not native. CUDA 13.0 compiles it to the f16 unit. Measured on our H100; B200 by Khattak and Mikaitis.
- name: sm90_fp8_via_f16_f16
  arithmetic: {<<: [*f16, *via_f16], min_exponent: -21}
  evidence: {sm90: measured, sm100: recorded}
  note: *emulated

- name: sm100_fp8_f32
  arithmetic: {<<: *f32, group: 32, alignment_bits: 25, min_exponent: -133}
  evidence: &blackwell {sm100: published, sm120: published}
  note: &mmasim MMA-Sim (arXiv:2511.10909).
- name: sm100_fp8_f16
  arithmetic: {<<: *f16, group: 32, alignment_bits: 25, min_exponent: -21}
  evidence: *blackwell
  note: *mmasim
- name: sm100_mxf4
  arithmetic: {<<: *f32, group: 64, alignment_bits: 35, min_exponent: -139, exact_block: 16}
  evidence: *blackwell
  note: *mmasim

# WMMA whose C and D differ is the f32 instruction between ordinary conversions.
- name: sm70_widened
  arithmetic: &sm70_converted {<<: *f32, group: 4, alignment_bits: 23, min_exponent: -131, converts: true}
  <<: &volta
    evidence: {sm70: assumed}
    note: Assumed to be the f32 instruction between conversions, as on later chips.
- {name: sm70_narrowed, arithmetic: {<<: [&to_f16 {narrowing: nearest_even, nan: 0x7fff}, *sm70_converted]}, <<: *volta}
- name: sm80_widened
  arithmetic: &sm80_converted {<<: *f32, group: 8, alignment_bits: 24, min_exponent: -132, converts: true}
  <<: &compiled
    evidence: {sm75: published, sm80: published, sm86: published, sm89: published, sm90: measured, sm100: published,
               sm120: published}
    note: The chip's f32 model, between the conversions that CUDA compiles round it. Measured on our H100.
- {name: sm80_narrowed, arithmetic: {<<: [*to_f16, *sm80_converted]}, <<: *compiled}
- name: sm90_widened
  arithmetic: &sm90_converted {<<: *f32, group: 16, alignment_bits: 25, min_exponent: -133, converts: true}
  <<: *compiled
- {name: sm90_narrowed, arithmetic: {<<: [*to_f16, *sm90_converted]}, <<: *compiled}

- name: nvidia_f64
  arithmetic: {kind: fma, input_subnormals: keep, nan: 0xfff8000000000000, nan_priority: [b, c, a]}
  evidence: {sm80: published, sm86: published, sm89: published, sm90: measured, sm100: published, sm120: published}
  assumes: {sm80: [nan_bits], sm86: [nan_bits], sm89: [nan_bits], sm100: [nan_bits], sm120: [nan_bits]}
  note: Measured on our H100. Elsewhere the chain is MMA-Sim's (arXiv:2511.10909), and the NaN bits are the H100's.
- name: nvidia_wrap
  arithmetic: {kind: integer, saturate: false}
  evidence: *ptx
  note: The PTX ISA; measured on our H100.
- name: nvidia_xor
  arithmetic: {kind: integer, saturate: false, product: xor}
  evidence: *ptx
  note: The PTX ISA; measured on our H100.
- name: nvidia_saturate
  arithmetic: {kind: integer, saturate: true}
  evidence: *ptx
  assumes: {sm75: [clamping], sm80: [clamping], sm86: [clamping], sm89: [clamping], sm100: [clamping], sm120: [clamping]}
  note: The PTX ISA; that it clamps only once is measured on our H100.
