#include "runtime/eager/weighting.h"

#include "runtime/eager/evaluator.h"
#include "runtime/eager/place.h"

namespace samebits::eager {
namespace {

constexpr uint32_t keyStep = 0x9e3779b9;

/// One step of SplitMix64.
uint64_t scrambled(uint64_t bits) {
  bits += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

} // namespace

Weighting::Weighting(const AttentionNode& node, const Frame& frame, const Sequences& sequences)
    : heads(sequences.headCount) {
  constexpr int lanes = static_cast<int>(ModVariable::KeyIndex);
  if (!node.outFactor)
    return;
  Evaluator factor(*node.outFactor, frame, lanes);
  for (int64_t each = 0; each < sequences.batchSize * heads; ++each) {
    factor.set(ModVariable::Batch, each / heads);
    factor.set(ModVariable::Head, each % heads);
    factors.push_back(factor.evaluate(1).reals[0]);
  }
  if (!node.dropout)
    return;
  threshold = Evaluator(node.dropout->threshold, frame, lanes).evaluate(1).integers[0];
  for (Place place{frame, sequences}; place.batch < sequences.batchSize; ++place.batch) {
    const std::vector<int64_t> origins = place.originsOfQueries(node.origins, /*forTiles=*/false);
    const std::vector<int64_t> positions = place.byQuery(node.dropout->position);
    for (place.head = 0; place.head < sequences.headCount; ++place.head) {
      std::vector<Stream>& rows = streams.emplace_back();
      for (const uint64_t seed : place.byQuery(node.dropout->seed)) {
        const uint64_t origin = origins[rows.size()];
        const uint64_t bits = scrambled(scrambled(seed) + positions[rows.size()] - origin);
        rows.push_back(
            {static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32), static_cast<uint32_t>(origin)});
      }
    }
  }
}

bool Weighting::keeps(const Block& queries, int row, int64_t key) const {
  const Stream stream = streams[queries.batch * heads + queries.head][queries.first + row];
  const uint32_t counter = (static_cast<uint32_t>(key) - stream.origin) * keyStep;
  const uint32_t mixed = counter ^ (counter >> 16);
  return mixed * (2 * mixed + 1) * stream.multiplier + stream.addend >= threshold;
}

} // namespace samebits::eager
