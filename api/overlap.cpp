// Two tensors share a byte if a distance walked up from one's lowest byte and a distance walked down from the
// other's highest add up to the gap between those two. So the question is whether some multiples of the
// strides, each within its extent, add up to a given number.

#include "api/overlap.h"

#include "support/error.h"

#include <algorithm>
#include <numeric>

namespace samebits::inline api {
namespace {

constexpr int mostTries = 100'000;

/// `stride` times any number from 0 to `most`.
struct Term {
  int64_t stride = 0;
  int64_t most = 0;
  int64_t reach = 0;   ///< The largest sum of this term and those after it.
  int64_t divisor = 0; ///< Of every such sum.
};

using Terms = std::vector<Term>;

/// The largest stride first, in bytes.
void collect(Terms& terms, std::initializer_list<const TensorView*> views) {
  terms.clear();
  for (const TensorView* view : views)
    for (size_t axis = 0; axis < view->shape.size(); ++axis)
      if (view->shape[axis] > 1)
        terms.push_back({std::abs(view->strides[axis]) * bytesOf(view->dtype), view->shape[axis] - 1});
  std::ranges::sort(terms, std::greater{}, &Term::stride);
}

Overlap search(std::span<const Term> terms, int64_t low, int64_t high, int& tries) {
  if (terms.empty())
    return low <= 0 ? Overlap::Yes : Overlap::No;
  const Term& term = terms.front();
  if (high - high % term.divisor < low)
    return Overlap::No;
  const int64_t rest = term.reach - term.stride * term.most;
  for (int64_t n = std::min(term.most, high / term.stride); n >= 0 && n * term.stride + rest >= low; --n) {
    if (++tries > mostTries)
      return Overlap::Unknown;
    const Overlap found = search(terms.subspan(1), low - n * term.stride, high - n * term.stride, tries);
    if (found != Overlap::No)
      return found;
  }
  return Overlap::No;
}

/// Whether a sum of the sorted terms lies from `low` to `high`.
Overlap reaches(Terms& terms, int64_t low, int64_t high) {
  std::erase_if(terms, [](const Term& term) { return term.stride == 0 || term.most == 0; });
  // Axes whose steps leave no gaps in each other's count as one, which keeps the search short.
  for (size_t i = terms.size(); i-- > 1;) {
    const Term large = terms[i - 1];
    const Term small = terms[i];
    if (large.stride % small.stride == 0 && large.stride / small.stride <= small.most + 1) {
      terms[i - 1] = {small.stride, small.most + large.stride / small.stride * large.most};
      terms.erase(terms.begin() + static_cast<ptrdiff_t>(i));
    }
  }
  for (size_t i = terms.size(); i-- > 0;) {
    const Term after = i + 1 < terms.size() ? terms[i + 1] : Term{};
    terms[i].reach = after.reach + terms[i].stride * terms[i].most;
    terms[i].divisor = std::gcd(after.divisor, terms[i].stride);
  }
  int tries = 0;
  return high < 0 ? Overlap::No : search(terms, low, high, tries);
}

int64_t addressOf(const std::byte* pointer) {
  return reinterpret_cast<intptr_t>(pointer);
}

} // namespace

std::span<std::byte> footprintOf(const TensorView& view, std::string_view name) {
  if (std::ranges::count(view.shape, 0) > 0)
    return {};
  // Doubles cannot overflow, and the bound leaves room for every sum in this file.
  double span = 0;
  for (size_t axis = 0; axis < view.shape.size(); ++axis)
    span += static_cast<double>(view.shape[axis] - 1) * std::abs(static_cast<double>(view.strides[axis]));
  if (span > 0x1p57)
    fail(ErrorKind::BadInput, "the strides of '{}' reach beyond any memory", name);
  int64_t lowest = 0;
  int64_t highest = 0;
  for (size_t axis = 0; axis < view.shape.size(); ++axis)
    (view.strides[axis] < 0 ? lowest : highest) += (view.shape[axis] - 1) * view.strides[axis];
  const int64_t bytes = bytesOf(view.dtype);
  return {static_cast<std::byte*>(view.data) + lowest * bytes,
          static_cast<size_t>((highest - lowest + 1) * bytes)};
}

Overlap overlapOf(const TensorView& a, const TensorView& b) {
  thread_local Terms terms;
  collect(terms, {&a, &b});
  const std::span<std::byte> second = footprintOf(b, "");
  const int64_t gap = addressOf(&second.back()) - addressOf(footprintOf(a, "").data());
  // The bytes within the two elements make up the rest.
  return reaches(terms, gap - (bytesOf(a.dtype) - 1) - (bytesOf(b.dtype) - 1), gap);
}

Overlap overlapWithin(const TensorView& view) {
  thread_local Terms axes;
  thread_local Terms terms;
  collect(axes, {&view});
  // Two elements coincide if steps forward on one axis are undone by steps either way on the later ones.
  int64_t laterReach = 0;
  for (size_t first = axes.size(); first-- > 0;) {
    const Term axis = axes[first];
    if (axis.stride <= laterReach) {
      terms.assign({{axis.stride, axis.most - 1}});
      for (const Term& later : std::span(axes).subspan(first + 1))
        terms.push_back({later.stride, 2 * later.most});
      const int64_t sum = laterReach - axis.stride;
      if (const Overlap found = reaches(terms, sum, sum); found != Overlap::No)
        return found;
    }
    laterReach += axis.stride * axis.most;
  }
  return Overlap::No;
}

} // namespace samebits::inline api
