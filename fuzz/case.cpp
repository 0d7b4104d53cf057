#include "fuzz/case.h"

#include "frontend/json.h"
#include "fuzz/nodes.h"
#include "fuzz/terms.h"

#include <cmath>
#include <numeric>

namespace samebits::fuzz {
namespace {

using Sort = TermWriter::Sort;

/// Two long axes at most, so that tensors stay small.
Shape chooseShape(Choices& choices, int64_t rank) {
  Shape shape;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const bool isNamed = !choices.chance(fmt::format("axis{}.literal", axis), 0.4);
    const std::string decision = fmt::format("{}axis{}.extent", isNamed ? "data." : "", axis);
    shape.push_back({axis + 2 >= rank ? choices.choose(decision, drawLength) : 1 + choices.below(decision, 3),
                     isNamed ? fmt::format("N{}", axis) : ""});
  }
  return shape;
}

/// A load of `source` at a map's own indices, which may be shifted, reversed or summed over.
std::string loadOf(Draft& draft, const Operand& source, const Operand& out) {
  const std::string name = out.name + "." + source.name;
  std::vector<std::string> indices;
  indices.reserve(source.shape.size());
  for (size_t axis = 0; axis < source.shape.size(); ++axis)
    indices.push_back(fmt::format("i{}", axis));
  const auto load = [&] {
    return indices.empty() ? source.name : fmt::format("{}[{}]", source.name, join(indices, ", "));
  };
  const int64_t kind = draft.choices.weighted(name + ".access", {6, 1, 1, 1, 1});
  if (kind == 0 || indices.empty())
    return load();
  std::string& index = indices[draft.choices.below(name + ".axis", std::ssize(indices))];
  index = kind == 1 ? "-1 - " + index : kind == 2 ? index + " ^ 1" : kind == 3 ? index + " // 2" : "j";
  return kind == 4 ? fmt::format("(sum({} for j in range(5)) / 2)", load()) : load();
}

std::string randomElement(Draft& draft, const Operand& out, const std::vector<Operand>& sources) {
  std::vector<TermWriter::Variable> variables;
  for (size_t axis = out.shape.size(); axis-- > 0;)
    variables.push_back({fmt::format("i{}", axis), out.shape[axis]});
  std::vector<std::string> subjects;
  subjects.reserve(sources.size());
  for (const Operand& source : sources)
    subjects.push_back(loadOf(draft, source, out));
  const Sort sort = isFloat(out.dtype) ? Sort::Smooth : out.dtype == DType::Bool ? Sort::Bool : Sort::Integer;
  return TermWriter(draft, variables, subjects)
      .write(sort, fmt::format("{}.{}", out.name, static_cast<char>(sort)));
}

/// Makes `wanted` by a `linear` of a new input.
void addProjection(Draft& draft, const Operand& wanted) {
  Operand source{wanted.name + "_source", wanted.dtype, wanted.shape};
  source.shape.back() = {1 + draft.choices.below(source.name + ".width", 70)};
  draft.addInput(source);
  addLinear(draft, source, wanted.name, wanted.shape.back());
}

/// Another order of the axes of `shape`, in which the last may have swallowed a literal one.
struct Rearrangement {
  Shape shape;
  std::vector<size_t> axes;        ///< The old axis at each new place.
  std::optional<size_t> swallowed; ///< An old axis.

  Rearrangement(Choices& choices, const std::string& name, const Shape& old) : axes(old.size()) {
    std::iota(axes.begin(), axes.end(), 0);
    const auto pick = [&](const char* what) { return choices.below(name + what, std::ssize(axes)); };
    std::swap(axes[pick(".from")], axes[pick(".to")]);
    const auto outer = axes.begin() + pick(".outer");
    if (outer + 1 != axes.end() && old[*outer].name.empty() && old[axes.back()].name.empty() &&
        old[axes.back()].value > 0 && old[*outer].value * old[axes.back()].value <= 1024) {
      swallowed = *outer;
      axes.erase(outer);
    }
    for (const size_t axis : axes)
      shape.push_back(old[axis]);
    shape.back().value *= swallowed ? old[*swallowed].value : 1;
  }
};

/// Makes `wanted` by slicing, splitting and transposing a new input.
void addSplitOperand(Draft& draft, const Operand& wanted) {
  const Rearrangement way(draft.choices, wanted.name + ".split", wanted.shape);
  Operand source{wanted.name + "_source", wanted.dtype, way.shape};
  std::vector<std::string> indices;
  indices.reserve(way.axes.size());
  for (const size_t axis : way.axes)
    indices.push_back(fmt::format("i{}", axis));
  if (way.swallowed)
    indices.back() += fmt::format(" + i{} * {}", *way.swallowed, wanted.shape[way.axes.back()].value);
  if (source.shape.back().name.empty()) {
    const int64_t skipped = draft.choices.oneOf<int64_t>(wanted.name + ".skipped", {0, 0, 8, 3});
    indices.back() += fmt::format(" + {}", skipped);
    source.shape.back().value += skipped;
  }
  if (source.shape.back().name.empty() && draft.choices.chance(wanted.name + ".projected", 0.3))
    addProjection(draft, source);
  else
    draft.addInput(source);
  draft.addMap(wanted, fmt::format("{}[{}]", source.name, join(indices, ", ")));
}

/// Makes the query `wanted` as RoPE does, perhaps after a norm.
void addRotated(Draft& draft, const Operand& wanted) {
  Choices& choices = draft.choices;
  const bool isPacked = wanted.shape.size() == 3;
  const char* const row = isPacked ? "i0, i1" : "i0, i1, i2";
  const char* const position = isPacked ? "i0" : "i2";
  const char* const column = isPacked ? "i2" : "i3";
  const int64_t width = wanted.shape.back().value;
  Operand source{"q_source", wanted.dtype, wanted.shape};
  draft.addInput(source);
  if (choices.chance("q.norm", 0.4)) {
    draft.addInput({"q_gain", DType::F32, {{width}}});
    source.name = "q_normed";
    draft.addMap(source, fmt::format("q_source[{0}, {1}] * q_gain[{1}] * rsqrt(sum(q_source[{0}, j] ** 2 for "
                                     "j in range({2})) / {2} + 1)",
                                     row, column, width));
  }
  const int64_t half = (width + 1) / 2;
  const bool isInPairs = choices.chance("q.pairs", 0.4);
  const std::string partner =
      isInPairs ? fmt::format("{} ^ 1", column) : fmt::format("({} + {}) % {}", column, half, width);
  const std::string pair = isInPairs ? fmt::format("{} // 2", column) : fmt::format("{} % {}", column, half);
  std::string factors = fmt::format("a = {} * 0.5 ** ({}); c = cos(a); s = sin(a)", position, pair);
  if (choices.chance("q.tables", 0.7)) {
    // Some positions lie past the table.
    draft.addInput({"q_angles", chooseFloatType(choices, "q.angles"), {{2}, {100}, {half}}});
    factors = fmt::format("c = q_angles[0, {0}, {1}]; s = q_angles[1, {0}, {1}]", position, pair);
  }
  draft.addMap(wanted, fmt::format("{0}; x = {1}[{2}, {3}]; {1}[{2}, {4}] * c + (x if {4} > {3} else -x) * s",
                                   factors, source.name, row, partner, column));
}

/// Transposes `source` and joins two of its axes, as is done with heads.
Operand addJoined(Draft& draft, const Operand& source) {
  const Rearrangement way(draft.choices, "joined", source.shape);
  std::vector<std::string> indices(source.shape.size());
  for (size_t place = 0; place < way.axes.size(); ++place)
    indices[way.axes[place]] = fmt::format("i{}", place);
  if (std::string& inner = indices[way.axes.back()]; way.swallowed) {
    indices[*way.swallowed] = fmt::format("{} // {}", inner, source.shape[way.axes.back()].value);
    inner += fmt::format(" % {}", source.shape[way.axes.back()].value);
  }
  Operand joined{"joined", source.dtype, way.shape};
  draft.addMap(joined, fmt::format("{}[{}]", source.name, join(indices, ", ")));
  return joined;
}

Operand addLoneMap(Draft& draft) {
  Choices& choices = draft.choices;
  const DType type = choices.oneOf(
      "y.dtype", {DType::F32, DType::F32, DType::BF16, DType::F16, DType::I64, DType::I32, DType::Bool});
  const Operand out{"y", type, chooseShape(choices, choices.weighted("y.rank", {1, 3, 5, 3, 2}))};
  const Operand source{"x", chooseFloatType(choices, "x.dtype"), out.shape};
  draft.addInput(source);
  addRandomMap(draft, out, {source});
  return out;
}

/// A maximum has a kink at each tie, so its terms are plain loads.
Operand addLoneReduce(Draft& draft) {
  Choices& choices = draft.choices;
  Operand source{"x", chooseFloatType(choices, "x.dtype"),
                 chooseShape(choices, choices.weighted("y.rank", {1, 4, 2}))};
  const Operand out{"y", DType::F32, source.shape};
  const bool isLong = out.shape.size() < 2 && choices.chance("data.over.long", 0.3);
  source.shape.push_back(
      {isLong ? choices.below("data.over.terms", 5000) : choices.choose("data.over", drawLength), "Over"});
  draft.addInput(source);
  std::vector<std::string> indices(source.shape.size());
  for (size_t axis = 0; axis < indices.size(); ++axis)
    indices[axis] = fmt::format("i{}", axis);
  const bool isMaximum = choices.chance("y.max", 0.3);
  draft.addNode(
      "reduce",
      {{"kind", isMaximum ? R"("max")" : R"("sum")"},
       {"out", R"("y")"},
       {"shape", toJson(out.shape)},
       {"over", R"("Over")"},
       {"expr", toJsonString(isMaximum ? fmt::format("x[{}]", join(indices, ", "))
                                       : randomElement(draft, {"y", DType::F32, source.shape}, {source}))}});
  return out;
}

Operand addLoneLinear(Draft& draft, bool mayCompute) {
  Choices& choices = draft.choices;
  const Operand input{"x", chooseFloatType(choices, "x.dtype"),
                      chooseShape(choices, 1 + choices.weighted("x.rank", {1, 4, 2}))};
  addOperand(draft, input, mayCompute);
  const bool isNamed = choices.chance("y.named", 0.3);
  return addLinear(draft, input, "y",
                   {choices.choose(isNamed ? "data.y.width" : "y.width", drawLength), isNamed ? "N" : ""},
                   /*mayWiden=*/true);
}

void addGraph(Draft& draft) {
  Choices& choices = draft.choices;
  const int64_t kind = choices.weighted("kind", {7, 2, 1});
  if (kind == 1 && choices.chance("indexes", 0.3))
    return addIndexMaps(draft);
  const bool isCompound = choices.chance("compound", 0.3);
  Operand result;
  if (kind == 0) {
    const AttentionResults attention = addRandomAttention(draft, isCompound);
    result = attention.out;
    if (choices.chance("lse.output", 0.7))
      draft.addOutput(attention.lse);
  } else if (kind == 1 && choices.chance("reduces", 0.3)) {
    result = addLoneReduce(draft);
  } else {
    result = kind == 1 ? addLoneMap(draft) : addLoneLinear(draft, isCompound);
  }
  const bool goesOn = isCompound && isFloat(result.dtype) && !result.shape.empty();
  if (goesOn && choices.chance("joins", 0.25))
    result = addJoined(draft, result);
  const int64_t last = goesOn ? choices.below("last", 3) : 0;
  if (last == 0 || choices.chance("middle.output", 0.3))
    draft.addOutput(result);
  if (last == 1) {
    const Operand out{"z", chooseFloatType(choices, "z.dtype"), result.shape};
    const Operand residual{"residual", chooseFloatType(choices, "residual.dtype"), result.shape};
    if (choices.chance("z.residual", 0.4)) {
      draft.addInput(residual);
      draft.addMap(out, fmt::format("{} + {}", loadOf(draft, result, out), loadOf(draft, residual, out)));
    } else {
      addRandomMap(draft, out, {result});
    }
    draft.addOutput(out);
  } else if (last == 2) {
    draft.addOutput(addLinear(draft, result, "z", {1 + choices.below("z.width", 70)}));
  }
}

} // namespace

DType chooseFloatType(Choices& choices, const std::string& name) {
  return choices.oneOf(name, {DType::BF16, DType::BF16, DType::F16, DType::F32});
}

void addRandomMap(Draft& draft, const Operand& out, const std::vector<Operand>& sources) {
  draft.addMap(out, randomElement(draft, out, sources));
}

Operand addLinear(Draft& draft, const Operand& input, const std::string& out, const Extent& width,
                  bool mayWiden) {
  const Extent& depth = input.shape.back();
  Operand weight{out + "_weight", input.dtype, {width, depth}};
  Draft::Fields fields{
      {"input", toJsonString(input.name)}, {"weight", toJsonString(weight.name)}, {"out", toJsonString(out)}};
  if (const size_t rank = input.shape.size();
      (rank == 2 || rank == 3) && draft.choices.chance(out + ".grouped", 0.3)) {
    const Extent groups = rank == 3 ? input.shape[0] : Extent{1 + draft.choices.below(out + ".groups", 5)};
    weight.shape.insert(weight.shape.begin(), groups);
    if (rank == 2) {
      const int64_t rows = input.shape[0].value;
      int64_t end = 0;
      draft.addTable({out + "_ends", DType::I32, {groups}}, [&](int64_t i) {
        const int64_t share = draft.choices.below(fmt::format("data.{}.share.{}", out, i), 8);
        return end = std::min(rows, end + rows * share / (3 * groups.value));
      });
      fields.emplace_back("offsets", toJsonString(out + "_ends"));
    }
  } else if (draft.choices.chance(out + ".bias", 0.5)) {
    draft.addInput(
        {out + "_bias", draft.choices.oneOf(out + ".bias.dtype", {input.dtype, DType::F32}), {width}});
    fields.emplace_back("bias", toJsonString(out + "_bias"));
  }
  draft.addInput(weight, 1 / std::sqrt(static_cast<double>(depth.value) + 1));
  if (draft.choices.chance(out + ".has.parts", 0.3))
    fields.emplace_back("parts", std::to_string(1 + draft.choices.below(out + ".parts", 8)));
  Operand result{out, input.dtype, input.shape};
  if (mayWiden && draft.choices.chance(out + ".f32", 0.2)) {
    fields.emplace_back("dtype", toJsonString("f32"));
    result.dtype = DType::F32;
  }
  draft.addNode("linear", fields);
  result.shape.back() = width;
  return result;
}

void addOperand(Draft& draft, const Operand& wanted, bool mayCompute) {
  const int64_t origin = mayCompute ? draft.choices.weighted(wanted.name + ".origin", {2, 2, 1, 1}) : 0;
  const Operand source{wanted.name + "_source", wanted.dtype, wanted.shape};
  if (mayCompute && wanted.name == "q" && draft.choices.chance("q.rotated", 0.3)) {
    addRotated(draft, wanted);
  } else if (origin == 0) {
    const std::array<double, 4> gains{1, 4, 0x1p-14, 0};
    draft.addInput(wanted, gains.at(draft.choices.weighted("data." + wanted.name + ".gain", {40, 6, 1, 1})));
  } else if (origin == 1) {
    draft.addInput(source);
    addRandomMap(draft, wanted, {source});
  } else if (origin == 2) {
    addProjection(draft, wanted);
  } else {
    addSplitOperand(draft, wanted);
  }
}

Case generateCase(Mode mode, Choices& choices) {
  Draft draft(choices, choices.chance("grad", mode == Mode::Sweep ? 1 : 0.5));
  if (mode == Mode::Sweep) {
    const AttentionResults attention = addSweptAttention(draft);
    draft.addOutput(attention.out);
    draft.addOutput(attention.lse);
  } else {
    addGraph(draft);
  }
  const bool deterministic = !choices.chance("fast", 0.1);
  Case result = draft.finish(deterministic);
  result.layout = static_cast<Layout>(choices.weighted("data.layout", {4, 1, 1}));
  result.scheduleSeed = choices.below("schedule", 1000);
  // Promises from 3 on compile further programs, so fewer graphs try them.
  if (deterministic)
    result.promise = static_cast<int>(choices.chance("probes", 0.3)
                                          ? choices.weighted("data.promise", {0, 0, 0, 2, 2, 4, 2, 1, 2})
                                          : choices.weighted("data.promise", {4, 1, 1}));
  return result;
}

} // namespace samebits::fuzz
