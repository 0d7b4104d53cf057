#include "runtime/eager/place.h"

#include "runtime/eager/evaluator.h"
#include "support/interrupt.h"

#include <unordered_map>

namespace samebits::eager {

std::vector<int64_t> Place::along(ModVariable side, const Expr& expr) const {
  Evaluator evaluator(expr, frame, static_cast<int>(side));
  evaluator.set(ModVariable::Batch, batch);
  evaluator.set(ModVariable::Head, head);
  evaluator.set(ModVariable::QueryLength, sequences.queryLength(batch));
  evaluator.set(ModVariable::KeyLength, sequences.keyLength(batch));
  const int64_t length =
      side == ModVariable::KeyIndex ? sequences.keyLength(batch) : sequences.queryLength(batch);
  std::vector<int64_t> values;
  for (int64_t first = 0; first < length; first += laneCount) {
    checkInterrupt();
    const auto count = static_cast<int>(std::min<int64_t>(laneCount, length - first));
    evaluator.set(side, first);
    const int64_t* lanes = evaluator.evaluate(count).integers;
    values.insert(values.end(), lanes, lanes + count);
  }
  return values;
}

std::vector<int64_t> Place::byQuery(const std::optional<Expr>& expr) const {
  return expr ? along(ModVariable::QueryIndex, *expr) : std::vector<int64_t>(sequences.queryLength(batch));
}

std::vector<int64_t> Place::originsOfQueries(const Origins& origins, bool forTiles) const {
  std::vector<int64_t> found = byQuery(origins.firstKey);
  if (origins.isGiven)
    return found;
  std::unordered_map<int64_t, int64_t> firstWithId;
  const std::vector<int64_t> ids =
      origins.keyId ? along(ModVariable::KeyIndex, *origins.keyId) : std::vector<int64_t>();
  for (int64_t key = 0; key < std::ssize(ids); ++key) {
    const bool isAlone = key + 1 == std::ssize(ids) || ids[key + 1] != ids[key];
    firstWithId.try_emplace(ids[key], forTiles && origins.queryId && isAlone ? 0 : key);
  }
  for (size_t query = 0; const int64_t id : byQuery(origins.queryId)) {
    found[query] = std::min(std::max(found[query], firstWithId[id]), sequences.keyLength(batch));
    ++query;
  }
  return found;
}

} // namespace samebits::eager
