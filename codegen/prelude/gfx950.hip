SB_DEVICE u32 sb_round_bf16(f32 low, f32 high) {
  return SB_BITS(u32, __builtin_convertvector((Vector<f32, 2>{low, high}), Vector<__bf16, 2>));
}

SB_DEVICE f32 sb_larger(f32 a, f32 b) { return __builtin_elementwise_maximum(a, b); }

template <typename T> SB_DEVICE T sb_shared_load_transposed(SharedBase base, u32 offset) {
  typedef Vector<s16, 4> Halves;
  return SB_BITS(T, __builtin_amdgcn_ds_read_tr16_b64_v4i16(SB_SPACE(3, Halves, base + offset)));
}

SB_DEVICE Vector<f32, 16> mfma_32x32x16_bf16(Words4 a, Words4 b, Vector<f32, 16> c) {
  typedef Vector<__bf16, 8> Operand;
  return __builtin_amdgcn_mfma_f32_32x32x16_bf16(SB_BITS(Operand, a), SB_BITS(Operand, b), c, 0, 0, 0);
}
SB_DEVICE Vector<f32, 16> mfma_32x32x16_f16(Words4 a, Words4 b, Vector<f32, 16> c) {
  typedef Vector<_Float16, 8> Operand;
  return __builtin_amdgcn_mfma_f32_32x32x16_f16(SB_BITS(Operand, a), SB_BITS(Operand, b), c, 0, 0, 0);
}
