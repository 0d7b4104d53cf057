#include "runtime/eager/eager.h"
#include "runtime/made_up.h"
#include "tests/eager/graphs.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

namespace samebits {
namespace {

constexpr int keys = 256;

/// With equal scores and an identity for the values, the output shows the mask.
std::vector<double> weightsUnder(const std::string& dropout) {
  const Graph graph = graphOf("q f32 2,2,256,1 0; k f32 2,1,256,1; v f32 2,1,256,256 i2 == i3",
                              attentionOf(dropout), R"("o")");
  return valuesOf(runEager(graph, completeInputs(graph, {}, {}), false).at("o"));
}

/// Of the products of the signs at these distances, in standard deviations of independent fair bits.
double deviation(const std::vector<double>& weights, const std::vector<size_t>& distances) {
  double sum = 0;
  for (size_t i = 0; i + distances.back() < weights.size(); ++i) {
    double product = 1;
    for (const size_t distance : distances)
      product *= weights[i + distance] != 0 ? 1 : -1;
    sum += product;
  }
  return std::abs(sum) / std::sqrt(weights.size() - distances.back());
}

TEST(Dropout, KeepsItsShareAndScalesItUp) {
  const std::vector<double> weights = weightsUnder(R"("dropout": 0.25, "seed": 3)");
  const auto kept =
      std::ranges::count_if(weights, [](double each) { return std::abs(each * keys * 0.75 - 1) < 1e-6; });
  EXPECT_EQ(kept + std::ranges::count(weights, 0), weights.size());
  EXPECT_NEAR(static_cast<double>(kept) / static_cast<double>(weights.size()), 0.75, 0.004);
  EXPECT_EQ(weightsUnder(R"("dropout": 0, "seed": 3)"), weightsUnder(""));
  EXPECT_EQ(weightsUnder(R"("dropout": 1, "seed": 3)"), std::vector<double>(weights.size()));
}

TEST(Dropout, IsUncorrelatedAlongKeysQueriesHeadsSequencesAndSeeds) {
  std::vector<double> weights = weightsUnder(R"("dropout": 0.5, "seed": 0)");
  const size_t perSeed = weights.size();
  std::ranges::copy(weightsUnder(R"("dropout": 0.5, "seed": 1)"), std::back_inserter(weights));
  for (const size_t step :
       std::vector<size_t>{1, 2, 3, 8, 13, 34, 64, keys, keys + 1, perSeed / 4, perSeed / 2, perSeed})
    EXPECT_LT(deviation(weights, {0, step}), 4.5) << step;
  for (const size_t step : {1, 2, 5, 21}) {
    EXPECT_LT(deviation(weights, {0, step, 2 * step}), 4.5) << step;
    EXPECT_LT(deviation(weights, {0, step, 2 * step, 3 * step}), 4.5) << step;
    EXPECT_LT(deviation(weights, {0, step, keys, keys + step}), 4.5) << step;
  }
  // A seed that takes the head's part back out gives all heads one mask.
  EXPECT_GT(deviation(weightsUnder(R"("dropout": 0.5, "seed": "-h * 0x8cb92ba72f3d8dd7")"), {0, perSeed / 4}),
            100);
}

/// All rows share the hash of a key, so a flaw there would hide in a mean over the keys.
TEST(Dropout, TiesNoKeysTogetherAcrossRows) {
  const std::vector<double> weights = weightsUnder(R"("dropout": 0.5, "seed": 5)");
  const size_t rows = weights.size() / keys;
  for (size_t step = 1; step <= 21; ++step)
    for (size_t first = 0; first + 3 * step < keys; ++first) {
      double sum = 0;
      for (size_t row = 0; row < rows; ++row) {
        int dropped = 0;
        for (size_t key = first; key <= first + 3 * step; key += step)
          dropped += weights[row * keys + key] == 0;
        sum += dropped % 2 == 0 ? 1 : -1;
      }
      ASSERT_LT(std::abs(sum) / std::sqrt(rows), 5.5) << first << " by " << step;
    }
}

} // namespace
} // namespace samebits
