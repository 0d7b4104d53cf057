#pragma once

#include "bench/emulated/assemble.h"
#include "emulator/timing.h"

#include <numeric>

namespace samebits::emulator {

inline constexpr int rigWords = 4096;

/// Two buffers, and a launch of a kernel on them. `in` holds 0, 1, 2, ... and `out` is poisoned.
struct Rig {
  explicit Rig(const std::string& image, uint32_t threads = 64, uint32_t workgroups = 1)
      : code(CodeObject::load(image)),
        in(static_cast<uint32_t*>(memory.allocate("in", 4 * rigWords, Memory::Initially::Zero))),
        out(static_cast<uint32_t*>(memory.allocate("out", 4 * rigWords))), arguments{in, out},
        launch{"test", {workgroups, 1, 1}, {threads, 1, 1}, 0, std::as_bytes(std::span(arguments))} {
    std::iota(in, in + rigWords, 0);
  }

  Statistics run(const Options& options = {}) { return emulator::run(code, launch, memory, options); }
  Timing model() { return modelTiming(code, launch, memory); }

  CodeObject code;
  Memory memory;
  uint32_t* in;
  uint32_t* out;
  std::array<void*, 2> arguments;
  Launch launch;
};

} // namespace samebits::emulator
