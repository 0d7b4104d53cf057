#pragma once

#include "runtime/noise.h"

namespace samebits::fuzz {

/// Every decision that makes up a case, by name. A decision is a number from 0, and a lower one is simpler,
/// so a case shrinks by lowering decisions and generating it again, and is always valid.
class Choices {
public:
  using Record = std::vector<std::pair<std::string, int64_t>>;
  using Draw = std::function<int64_t(Random&)>;

  /// Decisions whose names start with "data." leave the compiled code as it is, and differ between rounds.
  Choices(uint64_t seed, int round)
      : graphSeed(seed), roundSeed(Random(seed, std::to_string(round)).next()) {}

  /// The decisions of `record`, and 0 for all others.
  Choices replaying(const Record& record) const;

  int64_t choose(const std::string& name, const Draw& draw);
  /// From 0 to `count` - 1.
  int64_t below(const std::string& name, int64_t count);
  bool chance(const std::string& name, double probability);
  /// An index, drawn in proportion to its weight.
  int64_t weighted(const std::string& name, const std::vector<double>& weights);

  template <typename T> T oneOf(const std::string& name, std::initializer_list<T> options) {
    return options.begin()[below(name, std::ssize(options))];
  }

  /// For the contents of tensors.
  uint64_t dataSeed() const { return roundSeed; }
  /// The decisions made so far, in order.
  const Record& record() const { return made; }

private:
  uint64_t graphSeed;
  uint64_t roundSeed;
  bool isReplay = false;
  std::map<std::string, int64_t> given;
  Record made;
};

} // namespace samebits::fuzz
