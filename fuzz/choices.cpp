#include "fuzz/choices.h"

#include <algorithm>
#include <numeric>

namespace samebits::fuzz {

Choices Choices::replaying(const Record& record) const {
  Choices replay = *this;
  replay.isReplay = true;
  replay.given = {record.begin(), record.end()};
  replay.made.clear();
  return replay;
}

int64_t Choices::choose(const std::string& name, const Draw& draw) {
  Random random(name.starts_with("data.") ? roundSeed : graphSeed, name);
  const int64_t value = isReplay ? given[name] : draw(random);
  if (std::ranges::count(made, name, &Record::value_type::first) == 0)
    made.emplace_back(name, value);
  return value;
}

// A replayed decision may come from a case that offered more options, hence the minimums.
int64_t Choices::below(const std::string& name, int64_t count) {
  return std::min(choose(name, [&](Random& random) { return random.below(count); }), count - 1);
}

bool Choices::chance(const std::string& name, double probability) {
  return choose(name, [&](Random& random) { return random.uniform() < probability; }) > 0;
}

int64_t Choices::weighted(const std::string& name, const std::vector<double>& weights) {
  const auto draw = [&](Random& random) {
    double rest = random.uniform() * std::accumulate(weights.begin(), weights.end(), 0.0);
    return std::ranges::find_if(weights, [&](double weight) { return (rest -= weight) < 0; }) -
           weights.begin();
  };
  return std::min<int64_t>(choose(name, draw), std::ssize(weights) - 1);
}

} // namespace samebits::fuzz
