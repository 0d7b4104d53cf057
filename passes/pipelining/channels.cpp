#include "passes/pipelining/channels.h"

#include "passes/kernel/panels.h"

namespace samebits::passes {

/// What the hardware keeps of shared memory for each workgroup.
static constexpr int systemBytes = 1024;
static constexpr int deepestRing = 4;
/// A step with no vector work is short, so more must be in flight.
static constexpr int deepestProductRing = 8;
/// A consumer holds the last step's buffers until it has started on the next.
static constexpr int shallowestRing = 2;

SmallVector<Operation*> Channel::readers() const {
  SmallVector<Operation*> all;
  for (const Ring& ring : rings)
    llvm::append_range(all, ring.stage->getUsers());
  return all;
}

bool Channel::isMulticast() const {
  return llvm::any_of(rings, [](Ring ring) { return ring.stage.getMulticast(); });
}

bool Channel::needsFence() const {
  return llvm::any_of(rings, [](const Ring& ring) {
    return !isMapped(ring) && llvm::any_of(ring.stage->getUsers(), llvm::IsaPred<tile::IssueOp>);
  });
}

Channels::Channels(const Target& target, const Step& step)
    : home(step.resident.empty() ? nullptr : step.resident.front().stage->getBlock()) {
  auto kernel = step.sweep->getParentOfType<tile::KernelOp>();
  firstByte = step.placeShares(static_cast<int>(kernel.getSharedBytes()));
  kernel.walk([&](tile::DrawOp draw) { firstByte = mailbox.emplace(draw, firstByte).end(); });
  room = kernel.getPaired() ? (target.sharedBytes - systemBytes) / 2 : target.sharedBytes;
  // With a second buffer for what is resident, the producer can start on the next item during this one.
  for (int residentDepth = reloads() ? 2 : 1; residentDepth > 0; --residentDepth)
    for (int depth = step.leading.empty() ? deepestProductRing : deepestRing; depth >= shallowestRing;
         --depth)
      if (setDepths(step, residentDepth, depth); layOut() <= room)
        return;
  // What only a leading product reads is free again for most of a step, so one buffer can do.
  for (Channel& channel : llvm::reverse(streamed))
    if (Ring& ring = channel.rings.front(); ring.onlyLeads && layOut() > room)
      channel.depth = ring.depth = 1;
  layOut();
}

void Channels::setDepths(const Step& step, int residentDepth, int streamedDepth) {
  auto gather = [&](ArrayRef<Ring> rings, int depth, bool areJoined,
                    llvm::SmallVectorImpl<Channel>& channels) {
    channels.clear();
    for (Ring ring : rings) {
      ring.depth = depth;
      ring.bytes = footprintOf(ring.stage.getType());
      Channel& channel = areJoined && !channels.empty() ? channels.back() : channels.emplace_back();
      channel.depth = depth;
      channel.rings.push_back(ring);
    }
  };
  gather(step.resident, residentDepth, true, resident);
  // Each signal costs a consumer some 100 cycles a step, but the shallowest rings cannot wait for each other.
  gather(step.streamed, streamedDepth, streamedDepth > shallowestRing, streamed);
}

int Channels::layOut() {
  // Signals come first, where they may fill what the first ring's alignment would waste.
  bytes = firstByte;
  for (Channel& channel : llvm::concat<Channel>(resident, streamed))
    channel.offset = std::exchange(bytes, bytes + channel.bytes());
  constexpr int swizzlePeriod = 8 * panelWidth;
  for (Channel& channel : llvm::concat<Channel>(resident, streamed))
    for (Ring& ring : channel.rings) {
      ring.offset = static_cast<int>(llvm::alignTo(bytes, swizzlePeriod));
      bytes = ring.offset + ring.depth * ring.bytes;
    }
  return bytes;
}

std::pair<const Channel&, const Ring&> Channels::find(tile::StageOp stage) const {
  for (const Channel& channel : all())
    for (const Ring& ring : channel.rings)
      if (ring.stage == stage)
        return {channel, ring};
  llvm_unreachable("each stage has a ring");
}

} // namespace samebits::passes
