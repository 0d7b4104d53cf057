// Literal extents make each index a quotient by a constant, which toolchains rewrite together with the
// arithmetic that follows. So each term gets a map of its own, and a result that shows its low bits.

#include "fuzz/nodes.h"
#include "fuzz/terms.h"

namespace samebits::fuzz {

void addIndexMaps(Draft& draft) {
  Choices& choices = draft.choices;
  Shape shape{{1 + choices.below("data.axis0.extent", 3), "N0"}};
  for (int64_t axis = 1, rank = 2 + choices.below("y.rank", 2); axis < rank; ++axis)
    shape.push_back({1 + choices.below(fmt::format("axis{}.extent", axis), axis + 1 == rank ? 400 : 30)});
  draft.addInput({"x", DType::F32, shape});
  std::vector<std::string> indices;
  std::vector<TermWriter::Variable> variables;
  for (const Extent& extent : shape) {
    indices.push_back(fmt::format("i{}", indices.size()));
    variables.insert(variables.begin(), {indices.back(), extent});
  }
  TermWriter writer(draft, variables, {});
  for (int64_t number = 0, count = 1 + choices.below("y.count", 16); number < count; ++number) {
    const Operand out{fmt::format("y{}", number), DType::F32, shape};
    const std::string term = writer.write(TermWriter::Sort::Index, out.name + ".N");
    draft.addMap(out,
                 fmt::format("x[{}] + {}", join(indices, ", "),
                             choices.chance(out.name + ".clamped", 0.5) ? "clamp(" + term + ", -999, 999)"
                                                                        : term + " % 4099"));
    draft.addOutput(out);
  }
}

} // namespace samebits::fuzz
