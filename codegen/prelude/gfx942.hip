SB_DEVICE u32 sb_rounded_to_high_half(f32 x) {
  const u32 bits = SB_BITS(u32, x);
  return x != x ? 0x7fff0000 : bits + 0x7fff + (bits >> 16 & 1);
}
SB_DEVICE u32 sb_round_bf16(f32 low, f32 high) {
  return sb_join_halves<1, 1>(sb_rounded_to_high_half(low), sb_rounded_to_high_half(high));
}

// A maximum that must handle signalling NaNs costs one more instruction for each operand.
SB_DEVICE f32 sb_larger(f32 a, f32 b) {
#pragma float_control(precise, off)
  return __builtin_fmaxf(a, b);
}

SB_DEVICE Vector<f32, 16> mfma_32x32x8_bf16(Words2 a, Words2 b, Vector<f32, 16> c) {
  typedef Vector<s16, 4> Operand;
  return __builtin_amdgcn_mfma_f32_32x32x8bf16_1k(SB_BITS(Operand, a), SB_BITS(Operand, b), c, 0, 0, 0);
}
SB_DEVICE Vector<f32, 16> mfma_32x32x8_f16(Words2 a, Words2 b, Vector<f32, 16> c) {
  typedef Vector<_Float16, 4> Operand;
  return __builtin_amdgcn_mfma_f32_32x32x8f16(SB_BITS(Operand, a), SB_BITS(Operand, b), c, 0, 0, 0);
}
