#include "emulator/timing/spread.h"

#include "emulator/timing/machine.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <numeric>
#include <queue>

namespace samebits::emulator {
namespace {

/// A workgroup's cycles, as a line in one digit of its number.
struct Trend {
  uint32_t divisor = 1;
  uint32_t radix = 1;
  double offset = 0;
  double slope = 0;
  double explained = 0; ///< The part of the samples' variance.

  double digit(uint32_t number) const { return number / divisor % radix; }
  double at(uint32_t number) const { return std::max(0.0, offset + slope * digit(number)); }
};

Trend fit(Trend trend, std::span<const uint32_t> numbers, std::span<const double> cycles) {
  const auto count = static_cast<double>(numbers.size());
  const double meanCycles = std::reduce(cycles.begin(), cycles.end()) / count;
  const double meanDigit = (trend.radix - 1) / 2.0;
  double digitSquares = 0;
  double cycleSquares = 0;
  double products = 0;
  for (size_t i = 0; i < numbers.size(); ++i) {
    const double digit = trend.digit(numbers[i]) - meanDigit;
    digitSquares += digit * digit;
    cycleSquares += (cycles[i] - meanCycles) * (cycles[i] - meanCycles);
    products += digit * (cycles[i] - meanCycles);
  }
  if (digitSquares > 0 && cycleSquares > 0) {
    trend.slope = products / digitSquares;
    trend.explained = products * trend.slope / cycleSquares;
  }
  trend.offset = meanCycles - trend.slope * meanDigit;
  return trend;
}

Trend bestTrend(std::span<const uint32_t> numbers, std::span<const double> cycles, uint32_t total) {
  std::vector<uint32_t> divisors;
  for (uint32_t divisor = 1; divisor <= total / divisor; ++divisor)
    if (total % divisor == 0)
      divisors.insert(divisors.end(), {divisor, total / divisor});
  Trend best;
  for (const uint32_t divisor : divisors)
    for (const uint32_t radix : divisors)
      if (total / divisor % radix == 0)
        if (const Trend trend = fit({divisor, radix}, numbers, cycles); trend.explained > best.explained)
          best = trend;
  return best;
}

using Curve = std::map<uint32_t, double>;

/// The samples by number, if they fall as those of a sorted list of work do. Otherwise nothing.
Curve fallingCurve(std::span<const uint32_t> numbers, std::span<const double> cycles) {
  Curve curve;
  for (size_t i = 0; i < numbers.size(); ++i)
    curve[numbers[i]] = cycles[i];
  const double slack = curve.begin()->second / 10;
  const auto rises = [&](const auto& a, const auto& b) { return b.second > a.second + slack; };
  const bool falls =
      curve.rbegin()->second < 5 * slack && std::ranges::adjacent_find(curve, rises) == curve.end();
  return falls ? curve : Curve();
}

/// For a number between two samples. The first and the last workgroup are always among those.
double interpolate(const Curve& curve, uint32_t number) {
  const auto after = curve.upper_bound(number);
  const auto before = std::prev(after);
  return std::lerp(before->second, after->second,
                   static_cast<double>(number - before->first) / (after->first - before->first));
}

/// The i-th of a sequence of whole numbers below `end` that fills the range evenly.
uint32_t scattered(uint32_t i, size_t end) {
  return static_cast<uint32_t>(std::fmod(i * std::numbers::phi, 1.0) * static_cast<double>(end));
}

} // namespace

std::vector<uint32_t> chooseSamples(uint32_t total, uint32_t count) {
  std::vector<uint32_t> numbers;
  for (uint32_t i = 0; numbers.size() < std::min(total, count); ++i) {
    const uint32_t number = scattered(i, total);
    for (const uint32_t member : {number, total - 1 - number})
      if (std::ranges::find(numbers, member) == numbers.end())
        numbers.push_back(member);
  }
  return numbers;
}

double spreadOverChip(std::span<const uint32_t> numbers, std::span<const double> cycles, uint32_t total,
                      uint32_t slotsPerDie) {
  const Trend trend = bestTrend(numbers, cycles, total);
  const Curve curve = fallingCurve(numbers, cycles);
  const auto cyclesOf = [&](uint32_t number) {
    if (const auto sampled = std::ranges::find(numbers, number); sampled != numbers.end())
      return cycles[sampled - numbers.begin()];
    if (trend.explained > 0.9)
      return trend.at(number);
    return curve.empty() ? cycles[scattered(number, cycles.size())] : interpolate(curve, number);
  };
  double last = 0;
  for (uint32_t die = 0; die < Machine::dies; ++die) {
    std::priority_queue<double, std::vector<double>, std::greater<>> freeAt({},
                                                                            std::vector<double>(slotsPerDie));
    for (uint64_t number = die; number < total; number += Machine::dies) {
      const double end = freeAt.top() + cyclesOf(number);
      freeAt.pop();
      freeAt.push(end);
      last = std::max(last, end);
    }
  }
  return last;
}

} // namespace samebits::emulator
