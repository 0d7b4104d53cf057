// Runs gfx942 and gfx950 code objects on the CPU. Faults in a kernel are thrown as
// Error(ErrorKind::CheckFailed), naming the kernel, the instruction, its address and the buffer.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace samebits::emulator {

struct KernelArgument {
  std::string name; ///< Often empty.
  std::string kind; ///< The metadata's value kind: "global_buffer", "by_value", "hidden_block_count_x", ...
  uint32_t offset = 0;
  uint32_t bytes = 0;

  /// The launch fills hidden arguments in; the caller gives the others.
  bool hidden() const { return kind.starts_with("hidden_"); }
};

struct KernelInfo {
  std::string name;
  std::vector<KernelArgument> arguments;
  uint32_t kernargBytes = 0;
  uint32_t ldsBytes = 0;     ///< Static LDS only.
  uint32_t scratchBytes = 0; ///< Per thread.
  uint32_t maxThreads = 0;
  uint32_t vectorRegisters = 0; ///< VGPRs and AGPRs together.
  uint32_t accumulatorRegisters = 0;
  uint32_t scalarRegisters = 0;
  uint32_t vectorSpills = 0;
  uint32_t scalarSpills = 0;
};

/// A loaded code object. It is immutable, cheap to copy and safe to share between threads.
class CodeObject {
public:
  /// Copies and parses a plain ELF image. A damaged one is Error(BadInput).
  static CodeObject load(std::string_view bytes);
  /// The length of the ELF image at `image`, for interfaces that pass no size, as hipModuleLoadData does.
  static size_t imageSize(const void* image);

  /// "gfx942", "gfx950", ...
  const std::string& target() const;
  const std::vector<KernelInfo>& kernels() const;
  /// An unknown name is Error(BadInput).
  const KernelInfo& kernel(std::string_view name) const;
  /// Every kernel as assembly text, with addresses.
  std::string disassemble() const;

  struct Contents;
  const Contents& contents() const { return *shared; }

private:
  std::shared_ptr<const Contents> shared;
};

/// Device memory. A device address is a host pointer, so the host may read and write it directly.
/// Every method is thread-safe, but a buffer must outlive the launches that use it.
class Memory {
public:
  enum class Initially {
    Poisoned, ///< Holds NaN patterns, and a kernel that reads a byte before anything writes it faults.
    Zero,     ///< Counts as written: for memory that the host fills through the pointer.
  };
  enum class Access { ReadWrite, ReadOnly };

  Memory();
  ~Memory();
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  /// Aligned to 256 bytes. Pages are backed when first touched, so a huge, sparsely used buffer is free.
  /// (A poisoned buffer over 1 GiB therefore holds zeros, though reading them still faults.)
  void* allocate(std::string name, size_t bytes, Initially initially = Initially::Poisoned);
  /// Lets kernels reach the caller's own memory, which counts as written. Mappings may overlap.
  void map(std::string name, const void* host, size_t bytes, Access access = Access::ReadWrite);
  /// Frees the allocation, or removes the latest mapping, that starts at `address`.
  void release(const void* address);

  /// Whether the whole range lies in one buffer.
  bool contains(const void* address, size_t bytes) const;
  /// Records that the host wrote this range of a poisoned buffer.
  void markWritten(const void* address, size_t bytes);
  /// Makes a range of an allocation poisoned again, as for a workspace that is reused.
  void poison(void* address, size_t bytes);

  struct State;
  State& state() const { return *owned; }

private:
  std::unique_ptr<State> owned;
};

struct Launch {
  std::string kernel;
  std::array<uint32_t, 3> grid{1, 1, 1};  ///< In workgroups.
  std::array<uint32_t, 3> block{1, 1, 1}; ///< In threads.
  uint32_t dynamicLdsBytes = 0;
  /// Laid out as KernelInfo::arguments says; it may stop after the last argument that is not hidden.
  std::span<const std::byte> arguments;
};

enum class MfmaRounding {
  FusedChain, ///< One f32 fused multiply-add for each k, in order. Fast; not what the hardware does.
  Cdna3,      ///< gfx942's published rounding. None is known for gfx950, where this is Error(BadInput).
};

struct Options {
  /// Shuffles the order of workgroups and waves; 0 runs them in index order. A kernel without races gives the
  /// same bits for a seed at any number of host threads.
  uint64_t scheduleSeed = 0;
  /// The most instructions that a wave runs before another of its workgroup gets a turn. Long turns let waves
  /// drift far apart; a dozen keeps them about as close as hardware does, which hides many races.
  uint32_t longestTurn = 4096;
  /// Bounds how many workgroups are in flight together; 0 means the whole chip.
  uint32_t computeUnits = 0;
  /// Reports races, missing waits and wait states, and reads of unwritten memory. Bounds are always checked.
  bool checks = true;
  bool countsBankConflicts = false;
  MfmaRounding mfmaRounding = MfmaRounding::FusedChain;
  /// Host threads; 0 means one for each core.
  uint32_t threads = 0;
  /// Called on the launching thread as workgroups finish. It may throw, to cancel the launch.
  std::function<void(uint64_t done, uint64_t total)> progress;
  /// If set, the first fault at each instruction goes here instead of being thrown, and the run goes on.
  std::function<void(const std::string& fault)> onFault;
};

/// Counts of what ran. An instruction counts once for a wave, not once for each lane.
struct Statistics {
  uint64_t workgroups = 0;
  uint64_t instructions = 0;
  uint64_t mfma = 0;
  uint64_t mfmaFlop = 0;
  uint64_t vectorAlu = 0; ///< Without MFMA and transcendentals.
  uint64_t transcendental = 0;
  uint64_t scalar = 0; ///< Scalar arithmetic, loads, branches, waits and no-ops.
  uint64_t lds = 0;
  uint64_t vectorMemory = 0;
  uint64_t barriers = 0;
  uint64_t floatAtomics = 0;
  uint64_t ldsConflictCycles = 0; ///< Cycles that bank conflicts add, if the options ask for them.
  uint64_t globalBytesRead = 0;
  uint64_t globalBytesWritten = 0;

  static constexpr std::array counts{&Statistics::workgroups,
                                     &Statistics::instructions,
                                     &Statistics::mfma,
                                     &Statistics::mfmaFlop,
                                     &Statistics::vectorAlu,
                                     &Statistics::transcendental,
                                     &Statistics::scalar,
                                     &Statistics::lds,
                                     &Statistics::vectorMemory,
                                     &Statistics::barriers,
                                     &Statistics::floatAtomics,
                                     &Statistics::ldsConflictCycles,
                                     &Statistics::globalBytesRead,
                                     &Statistics::globalBytesWritten};
  Statistics& operator+=(const Statistics& other);
};

/// Runs one kernel to its end. A launch that the hardware would refuse is Error(BadInput).
Statistics run(const CodeObject& code, const Launch& launch, Memory& memory, const Options& options = {});

/// The compute units of a whole chip: 304 for "gfx942", 256 for "gfx950".
uint32_t computeUnitsOf(std::string_view target);

} // namespace samebits::emulator
