#include "emulator/execute/wave.h"

#include "emulator/execute/workgroup.h"
#include "emulator/memory/lds_banks.h"
#include "support/error.h"

#include <algorithm>

namespace samebits::emulator {
namespace {

std::string locate(const Wave& wave, const std::string& fault) {
  const Workgroup& workgroup = *wave.workgroup;
  const Instruction& in = workgroup.dispatch.object.code[wave.next - 1];
  return fmt::format("kernel {}, at {:#x} `{}`, wave {} of workgroup ({}, {}, {}): {}",
                     workgroup.dispatch.kernel.name, in.address, in.text, wave.index, workgroup.id[0],
                     workgroup.id[1], workgroup.id[2], fault);
}

void traceLines(Trace& trace, const Access& access) {
  const size_t first = trace.lines.size();
  forEachLane(access.lanes, [&](int lane) {
    const uint64_t line = access.at[lane] / cacheLineBytes;
    if (std::find(trace.lines.rbegin(), trace.lines.rend() - first, line) == trace.lines.rend() - first)
      trace.lines.push_back(line);
  });
  trace.events.back().lines += trace.lines.size() - first;
  if (access.kind == AccessKind::Atomic)
    trace.events.back().words = std::popcount(access.lanes) * access.bytes / 4;
}

} // namespace

void Wave::admitGlobal(Access& access) {
  const Accessor who{workgroup->number, static_cast<uint32_t>(index), workgroup->phase,
                     workgroup->acquiredAt};
  if (const std::string fault = workgroup->dispatch.memory.admit(access, who); !fault.empty())
    report(fault);
  const uint64_t bytes = uint64_t{access.bytes} * std::popcount(access.lanes);
  workgroup->statistics.globalBytesRead += access.kind != AccessKind::Write ? bytes : 0;
  workgroup->statistics.globalBytesWritten += access.kind != AccessKind::Read ? bytes : 0;
}

void Wave::admitVectorGlobal(Access& access) {
  admitGlobal(access);
  if (trace)
    traceLines(*trace, access);
}

void Wave::admitLds(Access& access, Lds::Route route) {
  if (workgroup->dispatch.options.countsBankConflicts) {
    // Data from global memory goes to consecutive addresses, at the full width of the LDS.
    const LdsCost cost = route == Lds::Route::FromMemory ? LdsCost{.phases = std::max(2U, access.bytes / 2)}
                                                         : ldsCostOf(access, workgroup->dispatch.chip);
    workgroup->statistics.ldsConflictCycles += cost.conflicts;
    if (trace)
      trace->events.back().ldsCycles += cost.phases + cost.conflicts;
  }
  const Queue queue = route == Lds::Route::FromMemory ? Queue::VectorMemory : Queue::Lds;
  const uint64_t ticket = inFlight[static_cast<int>(queue)].issued;
  if (const std::string fault = workgroup->lds.admit(access, index, route, ticket); !fault.empty())
    report(fault);
}

void Wave::admitScratch(Access& access) {
  const size_t size = scratch.size() / waveLanes;
  forEachLane(access.lanes, [&](int lane) {
    if (access.at[lane] + access.bytes > size)
      abort(fmt::format("out of bounds: lane {} {} {} bytes at offset {} of its scratch, which has {} bytes",
                        lane, verbOf(access.kind), access.bytes, access.at[lane], size));
    access.at[lane] += reinterpret_cast<uintptr_t>(scratch.data() + lane * size);
  });
  if (!trace)
    return;
  // The hardware interleaves the lanes' words, so a spill is a coalesced access.
  const uint64_t firstLine = access.lanes ? access.at[std::countr_zero(access.lanes)] : 0;
  for (uint32_t i = 0; i < (access.bytes * waveLanes + cacheLineBytes - 1) / cacheLineBytes; ++i) {
    trace->lines.push_back(firstLine + i);
    ++trace->events.back().lines;
  }
}

uint64_t Wave::nextAddress() const {
  const ObjectFile& object = workgroup->dispatch.object;
  const Instruction& in = object.code[next - 1];
  return reinterpret_cast<uintptr_t>(object.image.data()) + in.address + in.bytes;
}

void Wave::jumpTo(uint64_t address) {
  const ObjectFile& object = workgroup->dispatch.object;
  const auto target = object.indexAt(address - reinterpret_cast<uintptr_t>(object.image.data()));
  if (!target)
    abort("it jumps to an address where no instruction starts");
  next = *target;
}

void Wave::yield() {
  status = Status::Yielded;
}

void Wave::report(const std::string& fault) const {
  Dispatch& dispatch = workgroup->dispatch;
  if (!dispatch.options.onFault)
    abort(fault);
  const std::scoped_lock lock(dispatch.faultMutex);
  if (dispatch.faulted.insert(next).second)
    dispatch.options.onFault(locate(*this, fault));
}

void Wave::abort(const std::string& fault) const {
  throw Error(ErrorKind::CheckFailed, locate(*this, fault));
}

} // namespace samebits::emulator
