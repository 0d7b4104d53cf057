#include "emulator/execute/dispatch.h"

#include "support/error.h"

#include <algorithm>
#include <cstring>

namespace samebits::emulator {
namespace {

constexpr uint32_t maxScratchBytes = 1 << 17;
/// What the HIP runtime gives a kernel whose call depth is not known.
constexpr uint32_t defaultStackBytes = 1024;
/// Code for firmware that cannot preload arguments, which the rest skips.
constexpr uint32_t preloadPrologueBytes = 256;

constexpr uint32_t bitsOf(uint32_t word, int first, int count = 1) {
  return (word >> first) & ((1U << count) - 1);
}

uint64_t hiddenArgument(std::string_view kind, const Launch& launch) {
  const size_t axis = kind.back() - 'x';
  if (axis < 3 && kind.starts_with("hidden_block_count_"))
    return launch.grid[axis];
  if (axis < 3 && kind.starts_with("hidden_group_size_"))
    return launch.block[axis];
  if (kind == "hidden_grid_dims")
    return 3;
  return kind == "hidden_dynamic_lds_size" ? launch.dynamicLdsBytes : 0;
}

} // namespace

Dispatch::Dispatch(const CodeObject& code, const Launch& launch, Memory& memory, const Options& options)
    : object(code.contents().object), chip(chipOf(object.target)), program(code.contents().program()),
      kernel(code.kernel(launch.kernel)), entry(object.entries[&kernel - object.kernels.data()]),
      launch(launch), options(options), memory(memory, options.checks) {
  if (options.mfmaRounding == MfmaRounding::Cdna3 && chip.cdna4)
    fail(ErrorKind::BadInput, "no model of MFMA rounding is known for gfx950 (CDNA4); CDNA3's is for gfx942");
  checkShape();
  layOutArguments();
  this->memory.addReadOnly("kernel arguments", kernarg.data(), kernarg.size());
  this->memory.addReadOnly("dispatch packet", packet.data(), sizeof packet);
  this->memory.addReadOnly("code object", object.image.data(), object.image.size());
}

void Dispatch::checkShape() {
  const auto& [grid, block] = std::tie(launch.grid, launch.block);
  const auto refuse = [&](const std::string& cause) {
    fail(ErrorKind::BadInput, "cannot launch {} on a grid of {}x{}x{} workgroups of {}x{}x{} threads: {}",
         kernel.name, grid[0], grid[1], grid[2], block[0], block[1], block[2], cause);
  };
  if (std::ranges::min(grid) == 0 || std::ranges::min(block) == 0)
    refuse("a dimension is zero");
  const uint32_t maxThreads = kernel.maxThreads ? std::min(kernel.maxThreads, 1024U) : 1024;
  if (std::ranges::max(block) > maxThreads || block[0] * block[1] * block[2] > maxThreads)
    refuse(fmt::format("it allows {} threads in a workgroup", maxThreads));
  if (uint64_t{grid[0]} * block[0] > UINT32_MAX || grid[1] > 65535 || grid[2] > 65535 ||
      uint64_t{grid[0]} * grid[1] * grid[2] > UINT32_MAX)
    refuse("the grid is too large");
  workgroups = grid[0] * grid[1] * grid[2];
  threads = block[0] * block[1] * block[2];
  waves = (threads + waveLanes - 1) / waveLanes;

  const KernelDescriptor& descriptor = entry.descriptor;
  const uint64_t neededLds = uint64_t{descriptor.ldsBytes} + launch.dynamicLdsBytes;
  if (neededLds > chip.ldsBytes)
    refuse(fmt::format("it needs {} bytes of LDS, and {} has {}", neededLds, chip.target, chip.ldsBytes));
  ldsBytes = neededLds;
  if (descriptor.scratchBytes > maxScratchBytes)
    refuse(fmt::format("it needs {} bytes of scratch for each thread", descriptor.scratchBytes));
  scratchBytes = descriptor.scratchBytes + bitsOf(descriptor.properties, 11) * defaultStackBytes;
  if (bitsOf(descriptor.resources1, 12, 4) != 0)
    refuse("the emulator rounds to nearest only, and the kernel asks for another mode");
  const uint32_t registers = (bitsOf(descriptor.resources1, 0, 6) + 1) * 8;
  occupancy = workgroupsPerComputeUnit(chip, waves, registers, ldsBytes);
  if (occupancy == 0)
    refuse(fmt::format("{} waves of {} registers do not fit on a compute unit", waves, registers));
}

void Dispatch::layOutArguments() {
  size_t needed = 0;
  size_t size = std::max<size_t>(kernel.kernargBytes, launch.arguments.size());
  for (const KernelArgument& argument : kernel.arguments) {
    size_t& end = argument.hidden() ? size : needed;
    end = std::max<size_t>(end, argument.offset + argument.bytes);
  }
  if (launch.arguments.size() < needed)
    fail(ErrorKind::BadInput, "kernel {} takes {} bytes of arguments, but was given {}", kernel.name, needed,
         launch.arguments.size());
  // Compilers widen the loads of arguments, past the last one.
  kernarg.resize(size + 64);
  std::ranges::copy(launch.arguments, kernarg.begin());
  for (const KernelArgument& argument : kernel.arguments)
    if (argument.hidden()) {
      const uint64_t value = hiddenArgument(argument.kind, launch);
      std::memcpy(&kernarg[argument.offset], &value, std::min<size_t>(argument.bytes, sizeof value));
    }
  const auto& [grid, block] = std::tie(launch.grid, launch.block);
  packet = {3 << 16,
            block[0] | block[1] << 16,
            block[2],
            grid[0] * block[0],
            grid[1] * block[1],
            grid[2] * block[2],
            scratchBytes,
            ldsBytes};
}

void Dispatch::startWave(Wave& wave, const std::array<uint32_t, 3>& workgroupId) const {
  const KernelDescriptor& descriptor = entry.descriptor;
  // The user registers that the descriptor may ask for, in the order of its bits.
  const std::array<std::pair<int, const void*>, 7> userRegisters{{{4, nullptr},
                                                                  {2, packet.data()},
                                                                  {2, nullptr},
                                                                  {2, kernarg.data()},
                                                                  {2, nullptr},
                                                                  {2, nullptr},
                                                                  {1, nullptr}}};
  int next = 0;
  for (int bit = 0; bit < static_cast<int>(userRegisters.size()); ++bit)
    if (bitsOf(descriptor.properties, bit)) {
      wave.setPair(next, reinterpret_cast<uintptr_t>(userRegisters[bit].second));
      next += userRegisters[bit].first;
    }
  const uint32_t preloaded = std::min(bitsOf(descriptor.kernargPreload, 0, 7), 16U);
  const size_t preloadStart = 4 * bitsOf(descriptor.kernargPreload, 7, 9);
  if (preloadStart + 4 * preloaded <= kernarg.size())
    std::memcpy(&wave.scalars[next], kernarg.data() + preloadStart, 4 * preloaded);
  next = static_cast<int>(bitsOf(descriptor.resources2, 1, 5));
  for (int axis = 0; axis < 3; ++axis)
    if (bitsOf(descriptor.resources2, 7 + axis))
      wave.scalars[next++] = workgroupId[axis];

  const uint32_t firstThread = wave.index * waveLanes;
  const auto& block = launch.block;
  for (uint32_t lane = 0; lane < waveLanes; ++lane) {
    const uint32_t thread = firstThread + lane;
    wave.vector(reg::firstVector)[lane] =
        thread % block[0] | (thread / block[0] % block[1]) << 10 | (thread / block[0] / block[1]) << 20;
  }
  wave.setPair(reg::exec, allLanes >> (waveLanes - std::min<uint32_t>(waveLanes, threads - firstThread)));
  wave.mode = bitsOf(descriptor.resources1, 12, 8) | bitsOf(descriptor.resources1, 21) << 8 |
              bitsOf(descriptor.resources1, 23) << 9;
  const auto start = object.indexAt(entry.address + (preloaded ? preloadPrologueBytes : 0));
  wave.next = start.value_or(object.code.size());
}

} // namespace samebits::emulator
