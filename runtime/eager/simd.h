#pragma once

/// Marks a function that `vectorised` may call, and all that it calls in its loops.
#define SAMEBITS_KERNEL [[gnu::always_inline]] inline

namespace samebits::eager {

#ifdef __x86_64__
template <auto Kernel, typename... Args> [[gnu::target("avx2,fma")]] auto runWithAvx2(Args... args) {
  return Kernel(args...);
}
#endif

/// Runs a copy of `Kernel` built for this CPU's vector unit. Kernels spell out their order and their
/// fused operations, so every copy gives the same bits.
template <auto Kernel, typename... Args> auto vectorised(Args... args) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return runWithAvx2<Kernel>(args...);
#endif
  return Kernel(args...);
}

} // namespace samebits::eager
