template <typename T, int Count> struct alignas(Count <= 4 ? Count * sizeof(T) : sizeof(T)) Vector {
  T elements[Count];
  __device__ __forceinline__ T operator[](int index) const { return elements[index]; }
};
typedef Vector<u32, 2> Words2;
typedef Vector<u32, 4> Words4;

template <typename To, typename From> SB_DEVICE To sb_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
#define SB_BITS(T, value) sb_bits<T>(value)
template <typename T> SB_DEVICE T* sb_global(u64 address) { return (T*)__cvta_global_to_generic(address); }

// With one workgroup a multiprocessor, the toolchain knows how many registers the groups have to trade.
#define SB_KERNEL(threads) extern "C" __global__ __launch_bounds__(threads, 1)
#define SB_PAIRED_KERNEL(threads) extern "C" __global__ __launch_bounds__(threads, 2)
// A kernel without a producer waits for its own loads, so two workgroups are too few.
#define SB_SMALL_KERNEL(threads) extern "C" __global__ __launch_bounds__(threads, 4)
#define SB_SHARED(bytes)
extern __shared__ __align__(1024) char sb_shared[];
#define SB_SHARED_BASE ((u32)__cvta_generic_to_shared(sb_shared))

SB_DEVICE u32 sb_thread() { return threadIdx.x; }
SB_DEVICE u32 sb_workgroup() { return blockIdx.x; }
SB_DEVICE u64 sb_ballot(bool bit) { return __ballot_sync(~0u, bit); }
SB_DEVICE bool sb_elect() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}
SB_DEVICE u32 sb_uniform(u32 value) { return __shfl_sync(~0u, value, 0); }
SB_DEVICE u32 sb_from_lane(u32 value, u32 lane) { return __shfl_sync(~0u, value, lane); }
template <int Lanes> SB_DEVICE f32 sb_exchange(f32 value) { return __shfl_xor_sync(~0u, value, Lanes); }
SB_DEVICE void sb_barrier() { __syncthreads(); }
SB_DEVICE void sb_meet_lanes() { __syncwarp(); }
SB_DEVICE void sb_await_launches() { asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory"); }
#define SB_KEEP_BRANCH
SB_DEVICE void sb_fence() {} // ptxas orders instructions by itself.

// A guarded load holds one of seven predicate registers until it ends, so a zero is read from elsewhere.
// The non-coherent cache is not for what the kernel before may have written since this one started.
static __device__ const u64 sb_zero = 0;
template <typename T> SB_DEVICE T sb_read(u64 address, bool guard) {
  return *sb_global<const T>(guard ? address : __cvta_generic_to_global(&sb_zero));
}
template <typename T> SB_DEVICE T sb_load(u64 address, bool guard) {
  return guard ? *sb_global<const T>(address) : T();
}
SB_DEVICE void sb_prefetch(u64 address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }
template <typename T> SB_DEVICE void sb_store(u64 address, T value) { *sb_global<T>(address) = value; }
// NVRTC would store the two words apart, each to half of every sector.
SB_DEVICE void sb_store(u64 address, Words2 words) {
  asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(address), "r"(words[0]), "r"(words[1]) : "memory");
}
SB_DEVICE void sb_report(u64 address, u32 value) {
  asm volatile("st.relaxed.sys.global.u32 [%0], %1;" ::"l"(address), "r"(value) : "memory");
}
template <typename T> SB_DEVICE void sb_atomic_add(u64 address, T value) { atomicAdd(sb_global<T>(address), value); }
SB_DEVICE u32 sb_count(u64 address) { return atomicAdd(sb_global<u32>(address), 1u); }
SB_DEVICE void sb_atomic_max(u64 address, u32 value) { atomicMax(sb_global<u32>(address), value); }
template <typename T> SB_DEVICE T sb_shared_load(u32, u32 offset) { return *(const T*)(sb_shared + offset); }
#define SB_LOAD_BLOCKS(form)                                                                               \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];"                  \
               : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(SB_SHARED_BASE + offset) : "memory")
template <int Transposed> SB_DEVICE Words4 sb_shared_load_blocks(u32 offset) {
  Words4 words;
  u32* const w = words.elements;
  if constexpr (Transposed)
    SB_LOAD_BLOCKS(".trans");
  else
    SB_LOAD_BLOCKS("");
  return words;
}
template <typename T> SB_DEVICE void sb_shared_store(u32, u32 offset, T value) { *(T*)(sb_shared + offset) = value; }

template <int Arrivals> SB_DEVICE void sb_init_signal(u32 offset) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(SB_SHARED_BASE + offset), "n"(Arrivals) : "memory");
}
SB_DEVICE void sb_signal(u32 offset, bool guard) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(
                   SB_SHARED_BASE + offset), "r"((u32)guard) : "memory");
}
SB_DEVICE void sb_signal_copies(u32 offset) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(SB_SHARED_BASE + offset) : "memory");
}
SB_DEVICE void sb_expect_bytes(u32 offset, u32 bytes) {
  asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;" ::"r"(SB_SHARED_BASE + offset), "r"(bytes) : "memory");
}
SB_DEVICE bool sb_test_signal(u32 offset, u32 parity) {
  u32 hasEnded;
  asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
               : "=r"(hasEnded) : "r"(SB_SHARED_BASE + offset), "r"(parity) : "memory");
  return hasEnded;
}
SB_DEVICE void sb_await_signal(u32 offset, u32 parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }" ::"r"(
                   SB_SHARED_BASE + offset), "r"(parity) : "memory");
}

// Only whole vectors may pass the first-level cache by.
#define SB_COPY(cache)                                                                                     \
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %3, 0; cp.async." cache ".shared.global [%0], [%1], %2, p; }" ::"r"( \
                   SB_SHARED_BASE + offset), "l"(address), "n"(Bytes), "r"((u32)guard) : "memory")
template <int Bytes> SB_DEVICE void sb_copy(u32 offset, u64 address, bool guard) {
  if constexpr (Bytes == 16)
    SB_COPY("cg");
  else
    SB_COPY("ca");
}
// cp.async writes through the generic proxy, and wgmma reads through the asynchronous one.
SB_DEVICE void sb_show_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
SB_DEVICE void sb_await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
SB_DEVICE void sb_await_earlier_copies() { asm volatile("cp.async.commit_group; cp.async.wait_group 1;" ::: "memory"); }

struct alignas(64) TensorMap {
  u64 opaque[16];
};
#define SB_TENSOR_MAP const __grid_constant__ TensorMap
SB_DEVICE void sb_copy_box(u32 offset, u64 map, u32 column, u32 row, u32 signal) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
                   SB_SHARED_BASE + offset), "l"(map), "r"(column), "r"(row), "r"(SB_SHARED_BASE + signal) : "memory");
}

#define SB_CLUSTERED_KERNEL(threads) SB_KERNEL(threads) __cluster_dims__(2, 1, 1)
SB_DEVICE void sb_cluster_barrier() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
SB_DEVICE void sb_signal_in(u32 offset, u32 workgroup, bool guard) {
  asm volatile("{ .reg .pred p; .reg .b32 a; setp.ne.u32 p, %2, 0; mapa.shared::cluster.u32 a, %0, %1;"
               "@p mbarrier.arrive.shared::cluster.b64 _, [a]; }" ::"r"(SB_SHARED_BASE + offset), "r"(workgroup), "r"((u32)guard) : "memory");
}
SB_DEVICE void sb_multicast_box(u32 offset, u64 map, u32 column, u32 row, u32 signal) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(
                   SB_SHARED_BASE + offset), "l"(map), "r"(column), "r"(row), "r"(SB_SHARED_BASE + signal), "h"((u16)3) : "memory");
}

// Barrier 0 is the whole workgroup's. A barrier's number would take a register, where there is none to spare.
#define SB_TURN(kind)                                                                                      \
  if constexpr (Groups == 2)                                                                               \
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %0, 0; @p bar." kind " 1, 256; @!p bar." kind " 2, 256; }" ::"r"(group) : "memory"); \
  else                                                                                                     \
    asm volatile("bar." kind " %0, 256;" ::"r"(1 + group) : "memory")
template <int Groups> SB_DEVICE void sb_take_turn(u32 group) { SB_TURN("sync"); }
template <int Groups> SB_DEVICE void sb_give_turn(u32 group) { SB_TURN("arrive"); }
SB_DEVICE void sb_meet_group() { asm volatile("bar.sync %0, 128;" ::"r"(4 + threadIdx.x / 128) : "memory"); }
template <int Threads> SB_DEVICE void sb_meet_groups() { asm volatile("bar.sync 8, %0;" ::"n"(Threads) : "memory"); }
template <int Count> SB_DEVICE void sb_shed_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count> SB_DEVICE void sb_claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

SB_DEVICE u32 sb_opaque(u32 value) {
  asm("" : "+r"(value));
  return value;
}
SB_DEVICE f32 sb_opaque(f32 value) {
  asm("" : "+f"(value));
  return value;
}

#define SB_ROUND(type)                                                                                     \
  SB_DEVICE u32 sb_round_##type(f32 low, f32 high) {                                                       \
    u32 word;                                                                                              \
    asm("cvt.rn." #type "x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));                          \
    return word;                                                                                           \
  }
SB_ROUND(bf16)
SB_ROUND(f16)
SB_DEVICE f32 sb_widen_f16(u32 word) {
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"((u16)word));
  return wide;
}
template <int Half, int IsE5M2> SB_DEVICE Vector<f32, 2> sb_widen_fp8(u32 word) {
  u32 halves = __byte_perm(word, 0, Half ? 0x3424 : 0x1404); // An e5m2 is the top of an f16.
  if (!IsE5M2)
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"((u16)(word >> 16 * Half)));
  return {sb_widen_f16(halves), sb_widen_f16(halves >> 16)};
}
SB_DEVICE u64 sb_join_words(u32 low, u32 high) { return (u64)high << 32 | low; }
template <int HighHalf, int LowHalf> SB_DEVICE u32 sb_join_halves(u32 low, u32 high) {
  return __byte_perm(low, high, 0x5410 + HighHalf * 0x2200 + LowHalf * 0x22);
}

#define SB_NATIVE(name, instruction)                                                                       \
  SB_DEVICE f32 sb_##name(f32 x) {                                                                         \
    f32 y;                                                                                                 \
    asm(instruction ".f32 %0, %1;" : "=f"(y) : "f"(x));                                                    \
    return y;                                                                                              \
  }
SB_NATIVE(exp2, "ex2.approx.ftz")
SB_NATIVE(log2, "lg2.approx.ftz")
SB_NATIVE(reciprocal, "rcp.approx.ftz")
SB_NATIVE(tanh, "tanh.approx")
SB_DEVICE f32 sb_ldexp(f32 x, u32 exponent) { return ldexpf(x, exponent); }
SB_DEVICE f32 sb_larger(f32 a, f32 b) { return fmaxf(a, b); }

#define SB_MATH(name, builtin)                                                                             \
  template <typename... Rest> SB_DEVICE f32 sb_##name(f32 x, Rest... rest) { return builtin##f(x, rest...); } \
  template <typename... Rest> SB_DEVICE f64 sb_##name(f64 x, Rest... rest) { return builtin(x, rest...); }
SB_MATH(fma, fma)
SB_MATH(absf, fabs)
SB_MATH(sqrt, sqrt)
SB_MATH(floor, floor)
SB_MATH(ceil, ceil)
SB_MATH(roundeven, rint)
SB_MATH(copysign, copysign)
#define SB_EXTREME(name, instruction)                                                                      \
  SB_DEVICE f32 sb_##name(f32 a, f32 b) {                                                                  \
    asm(instruction ".NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));                                            \
    return a;                                                                                              \
  }
SB_EXTREME(maximumf, "max")
SB_EXTREME(minimumf, "min")
SB_DEVICE u32 sb_ctlz(u32 x) { return __clz(x); }
SB_DEVICE u32 sb_cttz(u32 x) { return __clz(__brev(x)); }
SB_DEVICE u32 sb_ctpop(u32 x) { return __popc(x); }

#define SB_MMA(type)                                                                                       \
  SB_DEVICE Vector<f32, 4> mma_16x8x16_##type(Words4 a, Words2 b, Vector<f32, 4> c) {                      \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." #type "." #type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : "+f"(c.elements[0]), "+f"(c.elements[1]), "+f"(c.elements[2]), "+f"(c.elements[3])               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                               \
    return c;                                                                                              \
  }
SB_MMA(bf16)
SB_MMA(f16)

// Each f32 is the sum of two tf32, which leaves out 2^-22 of it. The product of the low parts, under 2^-20 of
// the whole and mostly 2^-23, is left out too. The matrix unit truncates its sums, so
// they start from zero, and only a rounded addition touches the accumulator. The low part of an infinity is
// NaN, which the maximum removes: the high parts alone then give the right infinity, or NaN.
// As separate statements, a few hundred of these take NVRTC minutes.
#define SB_SPLIT(n, x) "and.b32 h" #n ", " x ", 0xffffe000; sub.rn.f32 t, " x ", h" #n "; cvt.rn.tf32.f32 l" #n ", t;"
#define SB_MMA_TF32(A, B)                                                                                  \
  "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {d0,d1,d2,d3}, {" #A "0," #A "2," #A "1," #A "3}, {" #B "4," #B "5}, {d0,d1,d2,d3};"
SB_DEVICE Vector<f32, 4> mma_16x8x8_f32(Vector<f32, 4> a, Vector<f32, 2> b, Vector<f32, 4> c) {
  f32* const sums = c.elements;
  asm("{ .reg .b32 h<6>, l<6>, d<4>, t;"
      SB_SPLIT(0, "%4") SB_SPLIT(1, "%5") SB_SPLIT(2, "%6") SB_SPLIT(3, "%7") SB_SPLIT(4, "%8") SB_SPLIT(5, "%9")
      "mov.b32 d0, 0; mov.b32 d1, 0; mov.b32 d2, 0; mov.b32 d3, 0;"
      SB_MMA_TF32(l, h) SB_MMA_TF32(h, l)
      "mov.b32 t, 0xff7fffff; max.f32 d0, d0, t; max.f32 d1, d1, t; max.f32 d2, d2, t; max.f32 d3, d3, t;"
      SB_MMA_TF32(h, h)
      "add.rn.f32 %0, %0, d0; add.rn.f32 %1, %1, d1; add.rn.f32 %2, %2, d2; add.rn.f32 %3, %3, d3; }"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(SB_BITS(u32, a[0])), "r"(SB_BITS(u32, a[1])), "r"(SB_BITS(u32, a[2])), "r"(SB_BITS(u32, a[3])),
        "r"(SB_BITS(u32, b[0])), "r"(SB_BITS(u32, b[1])));
  return c;
}
