#include "frontend/json.h"
#include "fuzz/nodes.h"
#include "fuzz/terms.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace samebits::fuzz {
namespace {

using Sort = TermWriter::Sort;

enum class Storage : uint8_t { Dense, Packed, Paged, PagedWithPackedQueries };

/// What is decided before an attention node's operands are laid out.
struct Problem {
  DType dtype = DType::BF16;
  Storage storage = Storage::Dense;
  Extent batch;
  Extent heads;
  Extent keyHeads;
  int64_t keyWidth = 1;
  int64_t valueWidth = 1;
  /// Of the first sequence; in packed or paged storage the others are no longer.
  Extent queryLength;
  Extent keyLength;
  bool sharesKeys = false;
  bool listsKeys = false;
  bool isLatent = false;    ///< The value is the first columns of the key.
  std::optional<DType> fp8; ///< Of keys and values.
};

/// Adds the query, key, value and tables of a problem, and then any number of nodes that read them.
class AttentionWriter {
public:
  AttentionWriter(Draft& draft, const Problem& problem, bool mayCompute) : draft(draft), problem(problem) {
    const bool packsQueries =
        problem.storage == Storage::Packed || problem.storage == Storage::PagedWithPackedQueries;
    rows = packsQueries ? Shape{addOffsets("cu_seqlens_q", "Tq", problem.queryLength), problem.heads}
                        : Shape{problem.batch, problem.heads, problem.queryLength};
    addOperand(draft, withWidth("q", rows, problem.keyWidth), mayCompute);
    if (problem.storage >= Storage::Paged) {
      addPagedKeys();
      return;
    }
    const Shape keys =
        problem.storage == Storage::Packed
            ? Shape{addOffsets("cu_seqlens_kv", "Tkv", problem.keyLength), problem.keyHeads}
            : Shape{problem.sharesKeys ? Extent{1} : problem.batch, problem.keyHeads, problem.keyLength};
    addOperand(draft, withWidth("k", keys, problem.keyWidth), mayCompute && !problem.fp8);
    if (problem.isLatent)
      addViewOfKey(keys);
    else
      addOperand(draft, withWidth("v", keys, problem.valueWidth), mayCompute && !problem.fp8);
  }

  AttentionResults addNode(const std::string& suffix, const Draft::Fields& more) const {
    AttentionResults results{withWidth("o" + suffix, rows, problem.valueWidth),
                             {"lse" + suffix, DType::F32, rows}};
    if (rows.size() == 2)
      std::swap(results.lse.shape[0], results.lse.shape[1]);
    Draft::Fields fields{{"query", R"("q")"},
                         {"key", R"("k")"},
                         {"value", R"("v")"},
                         {"out", toJsonString(results.out.name)},
                         {"lse", toJsonString(results.lse.name)}};
    for (const std::string_view table : tables)
      fields.emplace_back(table, toJsonString(table));
    fields.insert(fields.end(), more.begin(), more.end());
    if (problem.listsKeys)
      addKeyIndices("key_indices" + suffix, fields);
    draft.addNode("attention", fields);
    return results;
  }

private:
  Operand withWidth(const std::string& name, Shape shape, int64_t width) const {
    shape.push_back({width});
    return {name, name == "k" || name == "v" ? problem.fp8.value_or(problem.dtype) : problem.dtype, shape};
  }

  void addViewOfKey(const Shape& keys) const {
    draft.addMap(withWidth("v", keys, problem.valueWidth),
                 keys.size() == 2 ? "k[i0, i1, i2]" : "k[i0, i1, i2, i3]");
  }

  /// Lists repeat keys, name some that do not exist, and end in padding of any length.
  void addKeyIndices(const std::string& name, Draft::Fields& fields) const {
    Choices& choices = draft.choices;
    const int64_t block = choices.oneOf(name + ".block", {1, 1, 1, 4, 7, 64});
    // Each query is an item of work, so only a few can afford several segments.
    const bool isLong = problem.queryLength.value <= 3 && choices.chance("data." + name + ".long", 0.5);
    // Thousands of equal terms would all round the same way, which no bound from other sums foresees.
    const int64_t longest = isLong ? std::max<int64_t>(2 * problem.keyLength.value, 100) : 100;
    const int64_t entries = (choices.below("data." + name + ".length", longest) + block - 1) / block;
    Shape shape = rows;
    shape[1] = choices.oneOf<Extent>(name + ".heads", {{1}, problem.keyHeads, problem.heads});
    shape.push_back({entries, "N" + name});
    Random random(choices.dataSeed(), name);
    int64_t used = 0;
    draft.addTable({name, DType::I32, shape}, [&](int64_t i) -> int64_t {
      if (i % entries == 0)
        used = random.below(2) ? entries : random.below(entries + 1);
      if (i % entries >= used)
        return random.below(8) ? -1 : random.below(2) ? INT32_MIN : INT32_MAX;
      return random.below(problem.keyLength.value / block + 1);
    });
    fields.insert(fields.end(), {{"key_indices", toJsonString(name)}, {"key_block", std::to_string(block)}});
  }

  std::vector<int64_t> chooseLengths(const Extent& longest) const {
    std::vector<int64_t> lengths(problem.batch.value, longest.value);
    for (size_t b = 1; b < lengths.size(); ++b)
      lengths[b] = std::min(longest.value,
                            draft.choices.choose(fmt::format("data.{}.{}", longest.name, b), drawLength));
    if (draft.choices.chance("data." + longest.name + ".reversed", 0.5))
      std::ranges::reverse(lengths);
    return lengths;
  }

  void addTable(const char* name, const Shape& shape, const std::vector<int64_t>& entries) {
    draft.addTable({name, DType::I32, shape}, [&](int64_t i) { return entries[i]; });
    tables.emplace_back(name);
  }

  Extent addOffsets(const char* name, const char* totalName, const Extent& longest) {
    std::vector<int64_t> offsets{0};
    for (const int64_t length : chooseLengths(longest))
      offsets.push_back(offsets.back() + length);
    addTable(name, {{std::ssize(offsets), "Offsets"}}, offsets);
    return {offsets.back() + draft.choices.weighted(fmt::format("data.{}.tail", totalName), {8, 1, 1}) * 19,
            totalName};
  }

  /// Slots that no sequence owns are NaN, and unused table entries point nowhere.
  void addPagedKeys() {
    const bool isNamed = draft.choices.chance("pageSize.named", 0.3);
    const int64_t pageSize =
        draft.choices.oneOf<int64_t>(isNamed ? "data.pageSize" : "pageSize", {16, 1, 7, 48, 64, 256});
    const std::vector<int64_t> lengths = chooseLengths(problem.keyLength);
    const int64_t width = problem.keyLength.value / pageSize + 1;
    std::vector<int64_t> table(problem.batch.value * width);
    std::iota(table.begin(), table.end(), 0);
    Random random(draft.choices.dataSeed(), "pages");
    for (int64_t i = 1; i < std::ssize(table); ++i)
      std::swap(table[i], table[random.below(i + 1)]);
    std::vector<int64_t> used(table.size());
    for (int64_t i = 0; i < std::ssize(table); ++i) {
      used[table[i]] = std::clamp<int64_t>(lengths[i / width] - i % width * pageSize, 0, pageSize);
      if (used[table[i]] == 0)
        table[i] = i % 2 ? -1 : INT32_MAX;
    }
    addTable("page_table", {problem.batch, {width, "P"}}, table);
    addTable("kv_lens", {problem.batch}, lengths);
    const Shape slots{{std::ssize(table), "Pages"}, {pageSize, isNamed ? "PageSize" : ""}, problem.keyHeads};
    for (const auto& [name, headSize] : {std::pair{"k", problem.keyWidth}, {"v", problem.valueWidth}}) {
      if (problem.isLatent && *name == 'v')
        return addViewOfKey(slots);
      Tensor& cache = draft.addInput(withWidth(name, slots, headSize));
      for (int64_t i = 0, count = cache.elementCount(); i < count; ++i)
        if (const int64_t slot = i / (problem.keyHeads.value * headSize);
            slot % pageSize >= used[slot / pageSize])
          cache.set(i, NAN);
    }
  }

  Draft& draft;
  const Problem& problem;
  Shape rows;
  std::vector<std::string_view> tables;
};

int64_t chooseHeadSize(Choices& choices, const std::string& name) {
  return 1 + choices.choose(name, [](Random& random) {
    constexpr std::array<int64_t, 9> usual{16, 32, 64, 64, 96, 128, 128, 192, 256};
    const double kind = random.uniform();
    if (kind > 0.96)
      return 575 - 64 * random.below(5) - (kind > 0.98 ? random.below(64) : 0);
    return kind < 0.5 ? usual.at(random.below(usual.size())) - 1 : random.below(kind < 0.85 ? 70 : 256);
  });
}

Problem chooseProblem(Choices& choices, bool grad) {
  Problem problem{chooseFloatType(choices, "dtype")};
  problem.storage = static_cast<Storage>(
      choices.weighted("storage", grad ? std::vector{3., 1.} : std::vector{5., 2., 2., 1.}));
  problem.sharesKeys = choices.chance("sharedKeys", 0.12);
  problem.batch = {choices.weighted("data.B", {1, 20, 12, 6}), "B"};
  const bool namesHeads = choices.chance("heads.named", 0.2);
  const std::string prefix = namesHeads ? "data." : "";
  problem.keyHeads = {1 + choices.weighted(prefix + "Hkv", {5, 3, 1}), namesHeads ? "Hkv" : ""};
  const int64_t group = 1 + choices.weighted(prefix + "group", {10, 5, 2, 2, 0.3, 0.3, 0.3, 0.5});
  problem.heads = {problem.keyHeads.value * group, namesHeads ? "H" : ""};
  problem.keyWidth = chooseHeadSize(choices, "D");
  problem.valueWidth = choices.chance("Dv.differs", 0.25) ? chooseHeadSize(choices, "Dv") : problem.keyWidth;
  if (choices.chance("fp8", 0.12))
    problem.fp8 = choices.oneOf("fp8.form", {DType::E4M3, DType::E5M2, DType::E4M3Fnuz, DType::E5M2Fnuz});
  problem.isLatent = !problem.fp8 && choices.chance("latent", 0.025);
  if (problem.isLatent)
    std::tie(problem.keyWidth, problem.valueWidth) = choices.oneOf<std::pair<int64_t, int64_t>>(
        "latent.widths", {{288, 256}, {576, 512}, {512, 512}, {320, 96}, {448, 384}});
  // Decoding reaches several segments of keys at little cost.
  const bool decodes = choices.chance("data.decodes", 0.1);
  problem.queryLength = {
      decodes ? 1 + choices.below("data.tokens", 3) : choices.choose("data.Lq", drawLength), "Lq"};
  problem.keyLength = {decodes                               ? choices.below("data.context", 5000)
                       : choices.chance("data.unequal", 0.6) ? choices.choose("data.Lkv", drawLength)
                                                             : problem.queryLength.value,
                       "Lkv"};
  problem.listsKeys = choices.chance("lists", 0.12);
  if (problem.listsKeys) // The emulator runs a workgroup for each query.
    problem.queryLength.value = std::min<int64_t>(problem.queryLength.value, 9);
  return problem;
}

Draft::Fields chooseOptions(Draft& draft, const Problem& problem, const std::string& name) {
  Choices& choices = draft.choices;
  TermWriter terms(draft,
                   {{"q_idx", problem.queryLength},
                    {"kv_idx", problem.keyLength},
                    {"h", problem.heads},
                    {"b", problem.batch}},
                   {"score"});
  Draft::Fields fields;
  const std::string mask =
      choices.chance(name + ".masks", 0.75) ? terms.write(Sort::Mask, name + ".mask") : "";
  if (!mask.empty())
    fields.emplace_back("mask_mod", toJsonString(mask));
  if (choices.chance(name + ".modifies", 0.55)) {
    const bool isNanWhereMasked = !mask.empty() && choices.chance(name + ".nan", 0.2);
    fields.emplace_back("score_mod",
                        toJsonString(terms.write(Sort::ScoreMod, name + ".score") +
                                     (isNanWhereMasked ? fmt::format(" * sqrt(2 * {} - 1)", mask) : "")));
  }
  if (choices.chance(name + ".scales", 0.2))
    fields.emplace_back("scale", choices.oneOf(name + ".scale", {"0.125", "0.03", "0.5", "-0.1", "0"}));
  if (choices.chance(name + ".origin", 0.08))
    fields.emplace_back("origin", choices.oneOf(name + ".origin.form", {R"("17 * b + 5")", R"("-1000 - b")",
                                                                        R"("q_idx // 50 * 50")"}));
  if (choices.chance(name + ".drops", 0.12)) {
    fields.emplace_back("dropout", choices.oneOf(name + ".dropout", {"0.5", "0.1", "0.9", "0", "1"}));
    fields.emplace_back("seed", choices.oneOf(name + ".seed", {"7", R"("-3 * b")", R"("q_idx // 9")"}));
  }
  if (problem.fp8 && choices.chance(name + ".fp8.scales", 0.6)) {
    draft.addInput({"key_scale", DType::F32, {problem.keyHeads}}, 0.7);
    draft.addInput({"value_scale", DType::F32, {problem.keyHeads}}, 2, /*mayLearn=*/false);
    fields.insert(fields.end(), {{"key_scale", R"("key_scale")"}, {"value_scale", R"("value_scale")"}});
  }
  if (choices.chance(name + ".sinks", 0.15)) {
    draft.addInput({"sinks", DType::F32, {problem.heads}}, 3);
    fields.emplace_back("sinks", R"("sinks")");
  }
  return fields;
}

} // namespace

AttentionResults addRandomAttention(Draft& draft, bool mayCompute) {
  const Problem problem = chooseProblem(draft.choices, draft.grad);
  const AttentionWriter writer(draft, problem, mayCompute);
  AttentionResults first = writer.addNode("", chooseOptions(draft, problem, "first"));
  if (!mayCompute || !draft.choices.chance("merged", 0.2))
    return first;
  writer.addNode("2", chooseOptions(draft, problem, "second"));
  const bool isPacked = first.lse.shape.size() == 2;
  first.out.name = "merged";
  draft.addMap(
      first.out,
      fmt::format("w = sigmoid(max(lse[{0}], -99) - max(lse2[{0}], -99)); w * o[{1}] + (1 - w) * o2[{1}]",
                  isPacked ? "i1, i0" : "i0, i1, i2", isPacked ? "i0, i1, i2" : "i0, i1, i2, i3"));
  return first;
}

AttentionResults addSweptAttention(Draft& draft) {
  Choices& choices = draft.choices;
  using Pair = std::pair<int64_t, int64_t>;
  const int64_t headSize = choices.oneOf("D", {32, 40, 59, 64, 80, 96, 111, 128, 160, 192, 224, 256});
  const auto [heads, keyHeads] = choices.oneOf<Pair>("heads", {{2, 2}, {3, 1}, {4, 2}});
  const auto [queries, keys] = choices.oneOf<Pair>("data.lengths", {{1, 147},
                                                                    {1, 239},
                                                                    {3, 799},
                                                                    {97, 97},
                                                                    {113, 203},
                                                                    {113, 211},
                                                                    {128, 128},
                                                                    {128, 217},
                                                                    {108, 256},
                                                                    {200, 200},
                                                                    {257, 257},
                                                                    {127, 512},
                                                                    {256, 512},
                                                                    {512, 256},
                                                                    {1023, 1024}});
  const Problem problem{.dtype = choices.oneOf("dtype", {DType::BF16, DType::F16}),
                        .storage = choices.chance("packed", 0.3) ? Storage::Packed : Storage::Dense,
                        .batch = {queries * keys > 100000 ? 1 : 1 + choices.below("data.B", 2), "B"},
                        .heads = {heads},
                        .keyHeads = {keyHeads},
                        .keyWidth = headSize,
                        .valueWidth = headSize,
                        .queryLength = {queries, "Lq"},
                        .keyLength = {keys, "Lkv"}};
  const AttentionWriter writer(draft, problem, false);
  const std::string distance = "(q_idx + kv_len - q_len - kv_idx)";
  std::vector<std::string> conditions;
  if (choices.chance("causal", 0.5))
    conditions.push_back(distance + " >= 0");
  if (choices.chance("local", 0.5))
    conditions.push_back(fmt::format("-{} <= {} <= {}", choices.below("local.right", 200), distance,
                                     choices.below("local.left", 200)));
  std::string score = choices.chance("softcap", 0.4)
                          ? choices.oneOf("cap", {"50 * tanh(score / 50)", "2 * tanh(score / 2)"})
                          : "score";
  if (choices.chance("alibi", 0.4)) {
    draft.addInput({"slopes", DType::F32, {problem.batch, problem.heads}}, 0.15);
    score += " - abs(slopes[b, h]) * abs" + distance;
  }
  Draft::Fields fields;
  if (!conditions.empty())
    fields.emplace_back("mask_mod", toJsonString(join(conditions, " and ")));
  if (score != "score")
    fields.emplace_back("score_mod", toJsonString(score));
  return writer.addNode("", fields);
}

} // namespace samebits::fuzz
