#include "fuzz/terms.h"

#include <algorithm>
#include <cctype>

namespace samebits::fuzz {
namespace {

// In a form, `$` and a letter stand for a part, and a digit after it tells parts of one kind apart:
//   I N B X F M S  a term of that sort          i b x  a load of an integer, a bool or a float
//   v  a variable       s  a subject            n  a small count       w  a width       d  a document table
// No factor follows a score near the lowest float, which could take it past what f32 holds.
// Each list starts with its leaves. The forms that are just one part let the shrinker hoist it.
struct Grammar {
  char sort;
  int leafCount;
  std::vector<std::string_view> forms;
};

const std::vector<Grammar>& grammars() {
  // clang-format off
  static const std::vector<Grammar> all{
      {'I', 5, {"$v0", "$n0", "($v0 - $v1)", "($v0 - $w0)", "($w0 - $v0)", "$I0", "$I1", "$i0", "$i0", "($I0 + $I1)",
                "($I0 - $I1)", "($I0 * $I1)", "($I0 // $n0)", "($I0 % $n0)", "($I0 // $w0)", "($I0 // -$n0)",
                "($I0 % -$n0)", "($I0 // $I1)", "($I0 % $I1)", "(-$I0)", "(~$I0)", "abs($I0)", "min($I0, $I1)",
                "max($I0, $I1)", "clamp($I0, $I1, $w0)", "($I0 & $I1)", "($I0 | $I1)", "($I0 ^ $I1)", "($I0 << $I1)",
                "($I0 >> $I1)", "($I0 >> $n0)", "($I0 ** $n0)", "(($I0 * 2654435761 + $I1) >> 29)",
                "($I0 * 0x9e3779b97f4a7c15 >> 58)", "($I0 + 2147483600)", "($I0 if $B0 else $I1)", "int($B0)",
                "int($X0 * 4)", "sum($I0 // (j + 1) for j in range($n0))"}},
      {'N', 3, {"$v0", "($v0 - $w0)", "max($v0 - $w0, 0)", "$N0", "$N1", "max($N0 - $w0, 0)", "min($N0 + $w0, $n0)",
                "abs($N0 - $w0)", "($w0 - $N0)", "($N0 - $N1)", "($N0 * $v1)", "($N0 * $w0)", "($N0 * 70000)", "($N0 // $w0)",
                "($N0 % $w0)", "($N0 >> $n0)", "($N0 & 255)", "(($N0 * $v1 + $w0) % 1000 - 500)"}},
      {'B', 3, {"($v0 >= $v1)", "($v0 < $w0)", "($v0 % $n0 == 0)", "$B0", "$B1", "$b0", "($I0 < $I1)", "($I0 <= $I1)",
                "($I0 > $I1)", "($I0 >= $I1)", "($I0 == $I1)", "($I0 != $I1)", "(-$w0 <= $I0 < $w1)", "($I0 % $n0 != 1)",
                "($I0 & 1 == 0)", "($B0 and $B1)", "($B0 or $B1)", "($B0 ^ $B1)", "(not $B0)", "(~$B0)",
                "($B0 if $B2 else $B1)", "($X0 < $X1)", "($X0 >= 0)", "any($I0 == $I1 + j for j in range($n0))",
                "all($I0 % 7 != j for j in range($n0))"}},
      {'X', 2, {"0.75", "($v0 % 9 * 0.25 - 1)", "$X0", "$X1", "$x0", "$x0", "$x0", "$x0", "($I0 % 17 / 8 - 1)", "float($B0)",
                "(-$X0)", "abs($X0)", "min($X0, $X1)", "max($X0, $X1)", "clamp($X0, -0.5, $X1)", "floor($X0)",
                "ceil($X0 * 2)", "($X0 // 0.5)", "($X0 % -0.5)", "where($B0, $X0, $X1)"}},
      {'F', 1, {"$s0", "$F0", "$F1", "$X0", "($F0 + $X0)", "($F0 * $X0)", "($F0 + $F1)", "($F0 - $F1)", "($F0 * tanh($F1))",
                "($F0 / (1 + $F1 ** 2))", "(-$F0)", "(3 * tanh($F0 / 3))", "sigmoid($F0)", "erf($F0)", "exp(tanh($F0))",
                "exp2(-$F0 * $F0)", "log(1 + $F0 * $F0)", "log2(2 + sin($F0))", "log1p(sigmoid($F0))", "sqrt(1 + $F0 ** 2)",
                "rsqrt(2 + cos($F0))", "((1 + sigmoid($F0)) ** tanh($F1))", "($F0 if $B0 else $F1)",
                "($F0 if $B0 else $F1 * sqrt(1 - 2 * $B0))", "sum($F0 / (j + 2) for j in range($n0))"}},
      {'M', 6, {"(q_idx >= kv_idx)", "(q_idx + kv_len - q_len >= kv_idx)", "(0 <= q_idx - kv_idx < $w0)",
                "(abs(q_idx - kv_idx) <= $w0)", "(q_idx // $w0 == kv_idx // $w0)", "($d0[q_idx] == $d0[kv_idx])", "$M0",
                "$M1", "$B0", "$B0", "$B0", "($M0 and $M1)", "($M0 and $B0)", "($M0 or $M1)", "($M0 or kv_idx < $I0)",
                "(not $M0)", "(q_idx + $I0 >= kv_idx)", "(kv_idx < kv_len - $w0 * b)"}},
      {'S', 1, {"score", "$S0", "$F0", "$F0", "($S0 + $F0)", "($S0 + $x0)", "($S0 + $x0)", "($F0 * $X0)",
                "($S0 + exp2(-1 - h) * (kv_idx - q_idx))", "(20 * tanh(score / 20))", "($F0 if $M0 else -inf)",
                "($F0 + (0 if $M0 else -1e30))", "($F0 if $M0 else -3.4028234e38)"}},
  };
  // clang-format on
  return all;
}

constexpr int deepest = 3;

} // namespace

std::string TermWriter::term(char sort, const std::string& path, int depth) {
  const Grammar& grammar = *std::ranges::find(grammars(), sort, &Grammar::sort);
  const int64_t form = draft.choices.choose(path, [&](Random& random) {
    const bool isLeaf = depth >= deepest || random.uniform() < 0.1 + 0.2 * depth;
    return random.below(isLeaf ? grammar.leafCount : std::ssize(grammar.forms));
  });
  return expand(grammar.forms.at(form), path, depth);
}

std::string TermWriter::expand(std::string_view form, const std::string& path, int depth) {
  std::string text;
  for (size_t at = form.find('$'); at != std::string_view::npos; at = form.find('$')) {
    const char kind = form[at + 1];
    const std::string part = fmt::format("{}.{}", path, form.substr(at + 1, 2));
    text += form.substr(0, at);
    form.remove_prefix(at + 3);
    if (std::isupper(kind)) {
      text += term(kind, part, depth + 1);
    } else if (kind == 'v') {
      text += variable(part);
    } else if (kind == 's') {
      text += subjects.empty() ? load('x', part, depth)
                               : subjects[draft.choices.below(part, std::ssize(subjects))];
    } else if (kind == 'n') {
      text += std::to_string(1 + draft.choices.below(part, 7));
    } else if (kind == 'w') {
      text += std::to_string(1 + draft.choices.choose(part, drawLength));
    } else if (kind == 'd') {
      const int64_t length = 1 + draft.choices.choose("data.documentLength", drawLength);
      draft.addTable({"doc", DType::I32, {{400}}}, [&](int64_t i) { return i / length; });
      text += "doc";
    } else {
      text += load(kind, part, depth);
    }
  }
  return text.append(form);
}

std::string TermWriter::variable(const std::string& path) {
  if (variables.empty())
    return "0";
  // The parts v0 and v1 start from different variables, so that the simplest comparison is of two.
  const auto count = std::ssize(variables);
  const int64_t offset =
      draft.choices.choose(path, [&](Random& random) { return random.below(random.below(2) ? 1 : count); });
  return variables[(offset + path.back() - '0') % count].name;
}

std::string TermWriter::load(char sort, const std::string& path, int depth) {
  Choices& choices = draft.choices;
  Operand tensor{draft.shortName(sort, path)};
  tensor.dtype = sort == 'b' ? DType::Bool
                 : sort == 'i'
                     ? choices.oneOf(path + ".dtype", {DType::I32, DType::I64})
                     : choices.oneOf(path + ".dtype", {DType::F32, DType::F32, DType::BF16, DType::F16});
  std::vector<Variable> unused = variables;
  std::vector<std::string> indices;
  for (int64_t axis = 0, rank = choices.weighted(path + ".rank", {1, 5, 3, 1}); axis < rank; ++axis) {
    const std::string name = fmt::format("{}.axis{}", path, axis);
    if (unused.empty() || choices.chance(name + ".computed", 0.45)) {
      tensor.shape.push_back({1 + choices.below(name + ".extent", 12)});
      const std::string index = term('I', name + ".index", depth + 1);
      indices.push_back(choices.chance(name + ".wrapped", 0.5) ? index + " % " + tensor.shape.back().text()
                                                               : index);
    } else {
      const auto chosen = unused.begin() + choices.below(name + ".variable", std::ssize(unused));
      tensor.shape.push_back(chosen->extent);
      indices.push_back(chosen->name);
      unused.erase(chosen);
    }
  }
  Random random(choices.dataSeed(), path);
  if (sort == 'x')
    draft.addInput(tensor);
  else
    draft.addTable(tensor, [&](int64_t) { return sort == 'b' ? random.below(3) : random.below(40) - 8; });
  return indices.empty() ? tensor.name : fmt::format("{}[{}]", tensor.name, join(indices, ", "));
}

} // namespace samebits::fuzz
