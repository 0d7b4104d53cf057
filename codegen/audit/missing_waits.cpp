#include "codegen/audit/missing_waits.h"

#include "emulator/isa/wait_counts.h"

#include <algorithm>
#include <utility>

namespace samebits::inline codegen {
namespace {

using emulator::Instruction;
using emulator::ObjectFile;
using emulator::Queue;
using emulator::Unit;

constexpr std::string_view waitSource = "the rules of LLVM's SIInsertWaitcnts";
constexpr std::string_view loadToLdsSource = "https://github.com/llvm/llvm-project/issues/150887";

bool isBarrier(const Instruction& in) {
  return in.unit == Unit::Control && in.mnemonic == "s_barrier";
}

/// For each instruction, whether some path from it meets a barrier.
std::vector<bool> leadsToBarrier(const ObjectFile& object) {
  std::vector<bool> leads(object.code.size());
  for (bool changed = true; std::exchange(changed, false);)
    for (uint32_t index = object.code.size(); index-- > 0;)
      if (!leads[index] &&
          (isBarrier(object.code[index]) ||
           std::ranges::any_of(object.successors(index), [&](uint32_t next) { return leads[next]; })))
        leads[index] = changed = true;
  return leads;
}

/// The paths on which one memory instruction is still unfinished.
class Walk {
public:
  Walk(const ObjectFile& object, uint32_t start, const std::vector<bool>& barrierFollows,
       std::vector<MissingWait>& found)
      : object(object), issued(object.code[start]), queue(queueOf(issued)), barrierFollows(barrierFollows),
        found(found) {
    extend({.index = start});
  }

  void run() {
    while (!paths.empty()) {
      const Path path = paths.back();
      paths.pop_back();
      // A place is worth a second visit only with fewer instructions queued behind.
      const auto [known, isNew] =
          fewestBehind.emplace(std::pair(path.index, path.barrier.has_value()), path.behind);
      if (isNew || path.behind < known->second) {
        known->second = path.behind;
        visit(path);
      }
    }
    // Pipelines keep loads to LDS in flight across barriers on purpose, and publish them at a later one.
    if (crossedBarrier && !(issued.loadsToLds() && isEverPublished))
      found.push_back(
          {*crossedBarrier,
           fmt::format("missing wait: it does not wait for `{}` at {:#x} to write LDS, which is used next",
                       issued.text, issued.address),
           issued.loadsToLds() ? loadToLdsSource : waitSource});
  }

private:
  struct Path {
    uint32_t index = 0;
    uint32_t behind = 0; ///< The instructions that joined the queue since.
    std::optional<uint32_t> barrier;
  };

  void extend(Path path) {
    for (const uint32_t next : object.successors(path.index))
      paths.push_back({next, path.behind, path.barrier});
  }

  void visit(Path path) {
    const Instruction& in = object.code[path.index];
    const bool isWait = in.unit == Unit::Control && in.mnemonic == "s_waitcnt";
    if (path.behind >= (isWait ? leftAfterWait(queue, in.immediate()) : capacityOf(queue))) {
      isEverPublished |= barrierFollows[path.index];
      return;
    }
    if (issued.writes.overlaps(mustHaveArrived(in, queue))) {
      found.push_back({path.index, explainMissingWait(issued, in), waitSource});
      return;
    }
    if (isBarrier(in) && issued.writesLds())
      path.barrier = path.index;
    if (path.barrier && (in.is("ds_read") || (in.is("ds_write") && !issued.loadsToLds())))
      crossedBarrier = path.barrier;
    path.behind += queueOf(in) == queue && queue != Queue::Scalar;
    extend(path);
  }

  const ObjectFile& object;
  const Instruction& issued;
  Queue queue;
  const std::vector<bool>& barrierFollows;
  std::vector<MissingWait>& found;
  std::vector<Path> paths;
  std::map<std::pair<uint32_t, bool>, uint32_t> fewestBehind;
  std::optional<uint32_t> crossedBarrier;
  bool isEverPublished = false;
};

} // namespace

std::vector<MissingWait> findMissingWaits(const ObjectFile& object) {
  const std::vector<bool> barrierFollows = leadsToBarrier(object);
  std::vector<MissingWait> found;
  for (uint32_t index = 0; index < object.code.size(); ++index) {
    const Instruction& in = object.code[index];
    if (queueOf(in) != Queue::None && (!in.writes.empty() || in.writesLds()))
      Walk(object, index, barrierFollows, found).run();
  }
  return found;
}

} // namespace samebits::inline codegen
