#include "api/overlap.h"
#include "tests/expect_error.h"

#include <algorithm>
#include <random>
#include <set>

namespace samebits {
namespace {

/// Never read.
std::array<std::byte, 1 << 12> buffer;

TensorView viewAt(int64_t offset, DType dtype, std::vector<int64_t> shape, std::vector<int64_t> strides) {
  return {buffer.data() + buffer.size() / 2 + offset * bytesOf(dtype), dtype, std::move(shape),
          std::move(strides)};
}

std::multiset<const std::byte*> bytesIn(const TensorView& view) {
  std::multiset<const std::byte*> bytes;
  for (int64_t i = 0; i < view.elementCount(); ++i) {
    const int64_t element = std::inner_product(view.strides.begin(), view.strides.end(),
                                               unravel(i, view.shape).begin(), int64_t{0});
    for (int byte = 0; byte < bytesOf(view.dtype); ++byte)
      bytes.insert(static_cast<const std::byte*>(view.data) + element * bytesOf(view.dtype) + byte);
  }
  return bytes;
}

TEST(Overlap, AgreesWithListingEveryByte) {
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): the same cases every time
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
  const auto randomView = [&] {
    TensorView view = viewAt(below(40), std::array{DType::Bool, DType::BF16, DType::F32}[below(3)], {}, {});
    for (int rank = below(4); rank > 0; --rank) {
      view.shape.push_back(1 + below(4));
      view.strides.push_back(below(33) - 8);
    }
    return view;
  };
  std::set<std::pair<bool, bool>> kinds;
  for (int trial = 0; trial < 4000; ++trial) {
    const TensorView a = randomView();
    const TensorView b = randomView();
    const auto ours = bytesIn(a);
    const bool shared = std::ranges::any_of(bytesIn(b), [&](auto* byte) { return ours.contains(byte); });
    const bool repeated = std::adjacent_find(ours.begin(), ours.end()) != ours.end();
    ASSERT_EQ(overlapOf(a, b), shared ? Overlap::Yes : Overlap::No) << trial;
    ASSERT_EQ(overlapWithin(a), repeated ? Overlap::Yes : Overlap::No) << trial;
    kinds.emplace(shared, repeated);
  }
  EXPECT_EQ(kinds.size(), 4U);
}

TEST(Overlap, DecidesSlicesOfHugeBuffers) {
  // [B, S, 64 + 8 + 8 heads, 128], seen as [B, H, S, D].
  constexpr int64_t length = 1 << 20;
  constexpr int64_t row = int64_t{80} * 128;
  const auto heads = [&](int64_t first, int64_t count) {
    TensorView view = viewAt(0, DType::BF16, {512, count, length - 3, 128}, {length * row, 128, row, 1});
    view.data = static_cast<std::byte*>(view.data) + first * 256;
    return view;
  };
  EXPECT_EQ(overlapOf(heads(0, 64), heads(64, 8)), Overlap::No);
  EXPECT_EQ(overlapOf(heads(72, 8), heads(64, 8)), Overlap::No);
  EXPECT_EQ(overlapOf(heads(0, 65), heads(64, 8)), Overlap::Yes);
  EXPECT_EQ(overlapWithin(heads(0, 80)), Overlap::No);
  EXPECT_EQ(overlapWithin(heads(0, 81)), Overlap::Yes);
  EXPECT_EQ(overlapOf(viewAt(0, DType::F32, {1 << 30}, {4}), viewAt(1, DType::F32, {1 << 30}, {6})),
            Overlap::No);
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "beyond any memory",
                        [] { footprintOf(viewAt(0, DType::F32, {3}, {INT64_MIN}), "x"); }));
}

} // namespace
} // namespace samebits
