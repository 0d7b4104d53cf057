#include "runtime/noise.h"

#include "runtime/eager/array.h"
#include "runtime/eager/workers.h"

#include <array>
#include <cmath>
#include <numbers>

namespace samebits::inline runtime {
namespace {

/// By the series of atanh, since the last bit of std::log differs between libraries.
double portableLog(double x) {
  int exponent = 0;
  const double mantissa = std::frexp(x, &exponent);
  const double z = (mantissa - 1) / (mantissa + 1);
  double series = 0;
  for (const double term : {1. / 17, 1. / 15, 1. / 13, 1. / 11, 1. / 9, 1. / 7, 1. / 5, 1. / 3, 1.})
    series = series * (z * z) + term;
  return 2 * z * series + exponent * std::numbers::ln2;
}

} // namespace

Random::Random(uint64_t seed, std::string_view name) : state(seed) {
  for (const char c : name)
    state = next() ^ static_cast<uint8_t>(c);
}

uint64_t Random::next() {
  uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// Marsaglia's polar method.
std::pair<double, double> Random::twoNormals() {
  while (true) {
    const double x = 2 * uniform() - 1;
    const double y = 2 * uniform() - 1;
    if (const double square = x * x + y * y; square > 0 && square < 1) {
      const double scale = std::sqrt(-2 * portableLog(square) / square);
      return {x * scale, y * scale};
    }
  }
}

void fillWithNoise(Tensor& tensor, uint64_t seed, std::string_view name) {
  constexpr int64_t runLength = 4096;
  const eager::Array target(tensor.view());
  const uint64_t stream = Random(seed, name).next();
  eager::Workers().run(eager::divideRoundingUp(tensor.elementCount(), runLength), [&](int64_t run) {
    Random random(Random(stream + run).next());
    const int64_t count = std::min(runLength, tensor.elementCount() - run * runLength);
    std::array<double, runLength> values;
    for (int64_t i = 0; i < count; i += 2)
      std::tie(values[i], values[i + 1]) = random.twoNormals();
    target.write({run * runLength, 1, count}, values.data());
  });
}

} // namespace samebits::inline runtime
