// Builtins only: instructions in inline assembly would get none of the wait states that they need.
template <typename T, int Count> using Vector = T __attribute__((ext_vector_type(Count)));
#define SB_SPACE(space, T, address) ((__attribute__((address_space(space))) T*)(address))
#define SB_GLOBAL(T, address) SB_SPACE(1, T, address)
#define SB_BITS(T, value) __builtin_bit_cast(T, value)

#define SB_KERNEL(threads) extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads)))
// LLVM ignores amdgpu_waves_per_eu where the LDS has room for only one workgroup.
#define SB_PAIRED_KERNEL(threads) extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, 2 * threads)))
#define SB_SMALL_KERNEL SB_PAIRED_KERNEL
#define SB_SHARED(bytes) __attribute__((shared, aligned(1024))) char sb_shared[bytes]
typedef __attribute__((address_space(3))) char* SharedBase;
#define SB_SHARED_BASE ((SharedBase)sb_shared)

// Around a few instructions LLVM would only mask lanes, and the audit could not tell where they join again.
#define SB_KEEP_BRANCH asm volatile("");

SB_DEVICE u32 sb_thread() { return __builtin_amdgcn_workitem_id_x(); }
SB_DEVICE u32 sb_workgroup() { return __builtin_amdgcn_workgroup_id_x(); }
SB_DEVICE u64 sb_ballot(bool bit) { return __builtin_amdgcn_ballot_w64(bit); }
SB_DEVICE u32 sb_uniform(u32 value) { return __builtin_amdgcn_readfirstlane(value); }
__attribute__((device)) void sb_s_nop(s16) __asm("llvm.amdgcn.s.nop");
SB_DEVICE void sb_fence() { __builtin_amdgcn_sched_barrier(0); }
template <int Count> SB_DEVICE void sb_idle() {
  for (int left = Count; left > 16; left -= 16)
    sb_s_nop(15);
  sb_s_nop((Count - 1) % 16);
}
template <int Level> SB_DEVICE void sb_priority() { __builtin_amdgcn_s_setprio(Level); }

template <int Lanes> SB_DEVICE f32 sb_exchange(f32 value) {
  return SB_BITS(f32, __builtin_amdgcn_ds_bpermute((sb_thread() % 64 ^ Lanes) * 4, SB_BITS(s32, value)));
}

SB_DEVICE u32 sb_from_lane(u32 value, u32 lane) { return __builtin_amdgcn_ds_bpermute(lane * 4, value); }

// The bare barrier does not wait for writes to LDS, and in a loop LLVM may drop the fence's wait for them.
SB_DEVICE void sb_barrier() {
  __builtin_amdgcn_s_waitcnt(0xc07f); // lgkmcnt(0)
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

SB_DEVICE void sb_meet_lanes() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

// Reading a zero from elsewhere needs no branch, which would keep loads from overlapping.
// They stand in for a missing row too, so they are as many as the largest head size.
static const __attribute__((constant, aligned(16))) float sb_zeros[576] = {};
SB_DEVICE u64 sb_zero_row() { return (u64)sb_zeros; }
template <typename T> SB_DEVICE T sb_read(u64 address, bool guard) {
  return *SB_SPACE(4, const T, guard ? address : (u64)sb_zeros);
}
template <typename T> SB_DEVICE T sb_load(u64 address, bool guard) {
  return *SB_GLOBAL(const T, guard ? address : (u64)sb_zeros);
}
template <typename T> SB_DEVICE void sb_store(u64 address, T value) { *SB_GLOBAL(T, address) = value; }
SB_DEVICE void sb_report(u64 address, u32 value) {
  __hip_atomic_store(SB_GLOBAL(u32, address), value, __ATOMIC_RELAXED, 5);
}

#define SB_BUFFER_LOAD(T, suffix)                                                                          \
  __attribute__((device)) T sb_buffer_load_##suffix(Vector<u32, 4>, u32, u32, u32) __asm(                  \
      "llvm.amdgcn.raw.buffer.load." #suffix);                                                             \
  SB_DEVICE void sb_buffer_load(T& to, Vector<u32, 4> descriptor, u32 offset) {                            \
    to = sb_buffer_load_##suffix(descriptor, offset, 0, 0);                                                \
  }
typedef Vector<u32, 2> Words2;
typedef Vector<u32, 4> Words4;
SB_BUFFER_LOAD(u32, i32)
SB_BUFFER_LOAD(Words2, v2i32)
SB_BUFFER_LOAD(Words4, v4i32)

// The descriptor is made anew from a 64-bit base for each window, since offsets wrap at 4 GiB.
template <typename T> SB_DEVICE T sb_window_load(u64 base, u32 bytes, u32 offset) {
  T value;
  sb_buffer_load(value, Words4{sb_uniform(base), sb_uniform(base >> 32) & 0xffff, sb_uniform(bytes), 0x20000}, offset);
  return value;
}

SB_DEVICE void sb_atomic_add(u64 address, f32 value) {
  __builtin_amdgcn_global_atomic_fadd_f32(SB_GLOBAL(f32, address), value);
}
SB_DEVICE void sb_atomic_add(u64 address, u64 value) {
  __hip_atomic_fetch_add(SB_GLOBAL(u64, address), value, __ATOMIC_RELAXED, 4);
}
SB_DEVICE void sb_atomic_max(u64 address, u32 value) {
  __hip_atomic_fetch_max(SB_GLOBAL(u32, address), value, __ATOMIC_RELAXED, 4);
}

template <typename T> SB_DEVICE T sb_shared_load(SharedBase base, u32 offset) { return *SB_SPACE(3, T, base + offset); }
template <typename T> SB_DEVICE void sb_shared_store(SharedBase base, u32 offset, T value) {
  *SB_SPACE(3, T, base + offset) = value;
}

template <int HighHalf, int LowHalf> SB_DEVICE u32 sb_join_halves(u32 low, u32 high) {
  return __builtin_amdgcn_perm(high, low, 0x05040100 + HighHalf * 0x02020000 + LowHalf * 0x0202);
}

SB_DEVICE u64 sb_join_words(u32 low, u32 high) { return SB_BITS(u64, (Words2{low, high})); }

template <typename T> SB_DEVICE T sb_opaque(T value) {
  asm("" : "+v"(value));
  return value;
}

template <typename T> SB_DEVICE T sb_settle(T value) {
  asm volatile("" : "+v"(value));
  return value;
}

SB_DEVICE Vector<f32, 16> sb_settle(Vector<f32, 16> accumulator) {
  asm volatile("" : "+a"(accumulator));
  return accumulator;
}

SB_DEVICE u32 sb_round_f16(f32 low, f32 high) {
  return SB_BITS(u32, __builtin_convertvector((Vector<f32, 2>{low, high}), Vector<_Float16, 2>));
}
SB_DEVICE f32 sb_widen_f16(u32 word) { return SB_BITS(_Float16, (u16)word); }
template <int Half, int IsE5M2> SB_DEVICE Vector<f32, 2> sb_widen_fp8(u32 word) {
  return IsE5M2 ? __builtin_amdgcn_cvt_pk_f32_bf8(word, Half) : __builtin_amdgcn_cvt_pk_f32_fp8(word, Half);
}
SB_DEVICE f32 sb_exp2(f32 x) { return __builtin_amdgcn_exp2f(x); }
SB_DEVICE f32 sb_log2(f32 x) { return __builtin_amdgcn_logf(x); }
SB_DEVICE f32 sb_reciprocal(f32 x) { return __builtin_amdgcn_rcpf(x); }
__attribute__((device, const)) f32 sb_weigh(f32, f32) __asm("llvm.amdgcn.fmul.legacy");
SB_DEVICE f32 sb_ldexp(f32 x, u32 exponent) { return __builtin_amdgcn_ldexpf(x, exponent); }

#define SB_MATH(name, builtin)                                                                             \
  template <typename... Rest> SB_DEVICE f32 sb_##name(f32 x, Rest... rest) { return builtin##f(x, rest...); } \
  template <typename... Rest> SB_DEVICE f64 sb_##name(f64 x, Rest... rest) { return builtin(x, rest...); }
SB_MATH(fma, __builtin_fma)
SB_MATH(absf, __builtin_fabs)
SB_MATH(sqrt, __builtin_sqrt)
SB_MATH(floor, __builtin_floor)
SB_MATH(ceil, __builtin_ceil)
SB_MATH(roundeven, __builtin_rint)
SB_MATH(copysign, __builtin_copysign)
SB_DEVICE f32 sb_maximumf(f32 a, f32 b) { return a != a || b != b ? a + b : __builtin_fmaxf(a, b); }
SB_DEVICE f32 sb_minimumf(f32 a, f32 b) { return a != a || b != b ? a + b : __builtin_fminf(a, b); }
SB_DEVICE u32 sb_ctlz(u32 x) { return x ? __builtin_clz(x) : 32; }
SB_DEVICE u64 sb_cttz(u64 x) { return x ? __builtin_ctzll(x) : 64; }
SB_DEVICE u64 sb_ctpop(u64 x) { return __builtin_popcountll(x); }

SB_DEVICE Vector<f32, 16> mfma_32x32x2_f32(f32 a, f32 b, Vector<f32, 16> c) {
  return __builtin_amdgcn_mfma_f32_32x32x2f32(a, b, c, 0, 0, 0);
}
