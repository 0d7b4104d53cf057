#include "frontend/parse.h"
#include "tests/expect_error.h"

namespace samebits {
namespace {

constexpr std::string_view sample = R"({
"version": 1,
"inputs": {
"q": {"dtype": "bf16", "shape": ["B", 8, "S", 64], "grad": true},
"k": {"dtype": "bf16", "shape": ["B", 2, "S", 64]},
"v": {"dtype": "bf16", "shape": ["B", 2, "S", 32]},
"w": {"dtype": "bf16", "shape": [5, 32]},
"doc": {"dtype": "i32", "shape": ["S"], "fill": "i0 // 9"}},
"nodes": [
{"op": "attention", "query": "q", "key": "k", "value": "v", "out": "o", "lse": "l",
"mask_mod": "MASK"},
{"op": "linear", "input": "o", "weight": "w", "out": "y"},
{"op": "map", "out": "z", "dtype": "f32", "shape": ["S"], "expr": "y[0, 0, i0, 0]"}],
"outputs": ["z"],
"sizes": {"B": 1, "S": 30}
})";

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

std::string withMask(std::string_view mask) {
  return replaced(std::string(sample), "MASK", mask);
}
std::string edited(std::string_view from, std::string_view to) {
  return replaced(withMask("q_idx >= kv_idx"), from, to);
}

std::string repeated(std::string_view text, int count) {
  std::string result;
  while (count-- > 0)
    result += text;
  return result;
}

testing::AssertionResult isRefused(const std::string& text, std::string_view message) {
  return failsWith(ErrorKind::BadInput, message, [&] { parseGraph(text, "g.json"); });
}

TEST(Graph, HasTheShapesAndDefaultsOfTheFormat) {
  const Graph graph = parseGraph(withMask("q_idx >= kv_idx"), "g.json");
  const auto shape = [&](std::string_view name) {
    return describeShape(graph, graph.tensors[*findTensor(graph, name)].shape);
  };
  EXPECT_EQ(shape("o"), "[B, 8, S, 32]");
  EXPECT_EQ(shape("l"), "[B, 8, S]");
  EXPECT_EQ(shape("y"), "[B, 8, S, 5]");
  EXPECT_TRUE(graph.deterministic);
  EXPECT_TRUE(graph.shapeRules.empty());
  EXPECT_EQ(std::get<AttentionNode>(graph.nodes[0]).scale, 0.125);
  EXPECT_EQ(graph.sizes[1].madeUpValue, 30);
  EXPECT_EQ(tensorsWithGradients(graph),
            (std::vector{true, false, false, false, false, true, false, true, true}));
}

TEST(Graph, RefusesBadListsOfKeys) {
  const auto listing = [](const std::string& lists, const std::string& keys) {
    return replaced(edited(R"("lse": "l",)", keys + ","), R"("w": {)", R"("top": )" + lists + R"(, "w": {)");
  };
  const std::string lists = R"({"dtype": "i32", "shape": ["B", 2, "S", 5]})";
  const std::string keys = R"("key_indices": "top")";
  EXPECT_NO_THROW(parseGraph(listing(lists, keys), "g.json"));
  EXPECT_TRUE(isRefused(listing(replaced(lists, "i32", "i64"), keys), "must be i32"));
  EXPECT_TRUE(isRefused(listing(replaced(lists, ", 5", ""), keys), "[B, heads, Lq, entries]"));
  EXPECT_TRUE(isRefused(listing(replaced(lists, " 2,", " 3,"), keys), "must divide"));
  EXPECT_TRUE(isRefused(listing(lists, keys + R"(, "key_block": 0)"), "'key_block' must be from 1"));
  EXPECT_TRUE(isRefused(listing(lists, R"("key_block": 4)"), "needs 'key_indices'"));
}

TEST(Graph, ExpressionsShareEqualTermsAndDropUnusedOnes) {
  const Graph graph =
      parseGraph(withMask("unused = exp(h); q_idx - kv_idx < 9 and q_idx - kv_idx > 9"), "g.json");
  std::vector<ExprOp> ops;
  for (const ExprNode& node : std::get<AttentionNode>(graph.nodes[0]).maskMod->nodes)
    ops.push_back(node.op);
  using enum ExprOp;
  EXPECT_EQ(ops, (std::vector{Variable, Variable, Sub, Constant, Less, Greater, And}));
}

TEST(Graph, ReadsFilesAsPeopleSaveThem) {
  const std::string plain = withMask("q_idx >= kv_idx");
  std::string utf16 = "\xff\xfe";
  for (const char c : plain)
    utf16 += {c, '\0'};
  for (const std::string& text :
       {"\xef\xbb\xbf" + plain, utf16, edited("\n", "\r\n"), edited("\n", " // note \"\n"),
        edited("\n", " # note\n"), edited(": {", ": /* a\nb */ {"), edited("64]", "64,]"), edited("}", ",}"),
        edited("bf16", "torch.bfloat16"), edited("bf16", "BF16"), edited("64", "64.0"),
        edited(R"("lse": "l")", R"("lse": "l", "sinks": null)"),
        edited(R"("q_idx >= kv_idx")", R"x(["d = (q_idx -  # the distance", "  kv_idx)", "", "d >= 0"])x"),
        edited(R"("q")", R"("layers.0/\u00e9 \"q\"")"), edited(R"("w")", R"("b")")}) {
    SCOPED_TRACE(text);
    const Graph graph = parseGraph(text, "g.json");
    EXPECT_EQ(graph.nodes.size(), 3);
    EXPECT_EQ(graph.tensors[0].dtype, DType::BF16);
    EXPECT_EQ(describeShape(graph, graph.tensors[0].shape), "[B, 8, S, 64]");
  }
}

TEST(Graph, FaultsAreLocatedAndExplained) {
  const std::vector<std::array<std::string_view, 3>> cases{
      {R"("version": 1)", R"("version": 2, "new": 0)", "g.json:2:12: the graph is of version 2"},
      {R"("version": 1,)", "", "g.json:1:1: the graph is missing the key 'version'"},
      {R"("version": 1,)", R"("version": 1)", "g.json:3:1: expected ',' or '}'"},
      {"true", "True", ":4:60: 'True' is not a JSON value; did you mean 'true'?"},
      {"true", R"("yes")", "'grad' must be true or false, not the string 'yes'"},
      {R"("version")", "'version'", "JSON strings take plain double quotes"},
      {R"("sizes")", R"(/* "sizes")", ":15:1: this comment is never closed"},
      {R"(kv_idx"})", "kv_idx}", ":11:13: this string is not closed"},
      {R"("z"])", "\"\xe9\"]", "the byte 0xe9, which is not UTF-8"},
      {"mask_mod", "maskmod", ":11:1: unknown key 'maskmod' in an attention node; did you mean 'mask_mod'?"},
      {R"("lse": "l")", R"("out": "l")", ":10:73: the key 'out' is repeated"},
      {R"("value": "v", )", "", ":10:1: an attention node is missing the key 'value'"},
      {"linear", "lienar", "did you mean 'linear'?"},
      {"i32", "float80", "unknown dtype 'float80'"},
      {R"("fill")", R"("grad": true, "fill")", "only a float can have 'grad'"},
      {"i0 // 9", "doc[i0]", "the fill of 'doc' depends on itself"},
      {"i0 // 9", "i1", "there is no 'i1' here, as the tensor has rank 1"},
      {"[5, 32]", "[-5, 32]", "must be a whole number from 0 up"},
      {"[5, 32]", R"(["5", 32])", "write a literal extent as a number"},
      {"[5, 32]", R"(["S+1", 32])", "an extent is a number or one name"},
      {"[5, 32]", "[1,1,1,1,1,1,1,1,1]", "rank 9 is over the limit of 8"},
      {"[5, 32]", "[1e12, 1e12]", "fits in no memory"},
      {"[5, 32]", "[5, 31]",
       ":12:42: the inner size of 'w' (axis 1) is 31, but must equal that of 'o' (axis 3), which is 32"},
      {", 2, ", ", 3, ", "the number of heads of 'k' (axis 1) is 3, but must divide that of 'q'"},
      {R"("S", 32])", R"("S", 577])", "must be a literal from 1 to 576, not 577"},
      {R"("S", 32])", R"("S", "D"])", "must be a literal from 1 to 576, not a named size"},
      {R"("k": {"dtype": "bf16")", R"("k": {"dtype": "f16")",
       "the dtype of 'key' must be bf16, like 'query'"},
      {R"("key": "k")", R"("key": "w")", "'key' must have rank 4"},
      {R"("key": "k")", R"("key": "dco")", "unknown tensor 'dco'; did you mean 'doc'?"},
      {R"("key": "k")", R"("key": "o")", "reads its own result 'o', which is a cycle"},
      {R"("key": "k")", R"("key": "y")", "'y' is the result of a later node, on line 12"},
      {R"("lse": "l")", R"("lse": "k")", "'k' is already defined, on line 5"},
      {R"("lse": "l")", R"("lse": "S")", "'S' names both a tensor and a size"},
      {R"("lse": "l")", R"("kv_lens": "doc")", "'kv_lens' needs 'page_table' too"},
      {R"("lse": "l")", R"("cu_seqlens_q": "doc")", "'cu_seqlens_q' needs 'cu_seqlens_kv' too"},
      {R"("lse": "l")", R"("sinks": "doc")", "the dtype of 'sinks' must be f32"},
      {R"("lse": "l")", R"("dropout": 0.1)", "is missing the key 'seed'"},
      {R"("lse": "l")", R"("seed": 1)", "'seed' needs 'dropout' too"},
      {R"("lse": "l")", R"("dropout": 10, "seed": 1)", "'dropout' is a probability, from 0 to 1, not 10"},
      {R"("lse": "l")", R"("dropout": 0.1, "seed": "kv_idx")", "it cannot read kv_idx"},
      {R"("lse": "l")", R"("dropout": 0.1, "seed": "b / 2")", "must give an integer"},
      {R"("lse": "l")", R"("key_scale": "doc")", "'key_scale' is for fp8, and the key is bf16"},
      {R"("k": {"dtype": "bf16")", R"("k": {"dtype": "e4m3")", "must both be fp8, or neither"},
      {R"("i32", "shape": ["S"], "fill": "i0 // 9")", R"("e5m2", "shape": ["S"], "fill": "doc[0]")",
       "'doc' is fp8, which only an attention's key and value can read"},
      {R"("lse": "l")", R"("scale": 1e39)", "'scale' is beyond the range of f32"},
      {R"("lse": "l")", R"("scale": "doc")", "the dtype of 'scale' must be f32"},
      {R"("fill")", R"("host": true, "fill")", "'doc' is on the host, so it must have rank 0"},
      {R"("lse": "l")", R"("origin": "kv_idx")", "it cannot read h or kv_idx"},
      {R"("lse": "l")", R"("bounds": "clamp")", R"('bounds' must be "zero" or "error")"},
      {R"("lse": "l")", R"("blocks": {"size": [128]})", "'size' must list a block's queries and keys"},
      {R"("map", "out": "z", "dtype": "f32")", R"("reduce", "out": "z", "kind": "min", "over": 4)",
       "the kinds are sum and max"},
      {R"(["S"], "expr")", R"(["N"], "expr")", "unknown size 'N'"},
      {R"(["z"])", R"(["z", "z"])", "the output 'z' is repeated"},
      {R"(["z"])", R"(["q"])", "'q' is an input"},
      {R"(["z"])", "[]", "'outputs' is empty"},
      {R"("w")", R"("grad_z")", "the name 'grad_z' is taken by the gradient of 'z'"},
      {R"("S": 30)", R"("s": 30)", "unknown size 's', which is an axis of no input; did you mean 'S'?"},
  };
  for (const auto& [from, to, message] : cases)
    EXPECT_TRUE(isRefused(edited(from, to), message)) << to;
  EXPECT_TRUE(isRefused("", "g.json:1:1: the file is empty"));
  EXPECT_TRUE(isRefused("[]", "the graph must be an object, not a list"));
}

TEST(Graph, AMaskMayGiveAnIntegerAndInABundleAFloat) {
  EXPECT_NO_THROW(parseGraph(withMask("doc[kv_idx]"), "g.json"));
  EXPECT_NO_THROW(parseGraph(withMask("w[0, 0]"), "g.json", /*isFromBundle=*/true));
  EXPECT_TRUE(isRefused(withMask("w[0, 0]"), "needs '!= 0'"));
}

TEST(Graph, ASizeMayBeNamedLikeTheQuerysPosition) {
  const Graph graph = parseGraph(replaced(withMask("q_pos"), R"("S")", R"("q_pos")"), "g.json");
  EXPECT_EQ(std::get<AttentionNode>(graph.nodes.at(0)).maskMod.value_or(Expr()).nodes.at(0).op, ExprOp::Size);
}

TEST(Graph, FaultsInExpressionsAreLocatedAndExplained) {
  const std::vector<std::array<std::string_view, 2>> cases{
      {"q_idx >= kv_ixd", "g.json:11:23: unknown name 'kv_ixd'; did you mean 'kv_idx'?"},
      {R"(\u0020\tkv_ixd)", "g.json:11:22: unknown name"},
      {"tahn(h) > 0", ":11:14: unknown function 'tahn'; did you mean 'tanh'?"},
      {"score > 0", "'score' is known only in score_mod"},
      {"0.0 if q_idx >= kv_idx else -inf", "mask_mod gives a float"},
      {"q_poss > 0", "did you mean 'q_pos'?"},
      {"q_idx >=", ":11:22: expected a value, found the end of the expression"},
      {"", "expected a value"},
      {"(h > 0", "expected ')'"},
      {"h > 0)", "expected an operator, found ')'"},
      {"h > 0 && b > 0", "write 'and'"},
      {"h \u2265 0", "U+2265"},
      {"torch.abs(h)", "there are no modules or methods"},
      {"return h", "without 'return'"},
      {"x = h", "the last line assigns to 'x'"},
      {"h; b", "each line but the last"},
      {"h if b", "expected 'else'"},
      {"doc", "takes 1 index, not 0"},
      {"doc[b, h]", "takes 1 index, not 2"},
      {"doc[h / 2]", "must be an integer"},
      {"doc[1:2]", "there are no slices"},
      {"w[0][1]", "a load is written t[i, j]"},
      {"doc(h)", "'doc' is a tensor"},
      {"h[0]", "'h' is a single value"},
      {"z[0]", "later node"},
      {"h ^ 2.0", "a power is written '**'"},
      {"clamp(h, 1)", "clamp takes 3 arguments, not 2"},
      {"clamp(h, min=1)", "arguments go by position"},
      {"any(h)", "any is written any(expression for i in range(N))"},
      {"any(h for i in range(S))", "range takes one literal whole number"},
      {"any(h for i in range(2)) and i", "unknown name 'i'"},
      {"9223372036854775808", "does not fit in 64 bits"},
      {"1.5f", "'1.5f' is not a number"},
  };
  for (const auto& [mask, message] : cases)
    EXPECT_TRUE(isRefused(withMask(mask), message)) << mask;
}

TEST(Graph, LimitsAreFarOffAndRefusedAtOnce) {
  EXPECT_NO_THROW(parseGraph(withMask("h" + repeated(" + 1", 20000)), "g.json"));
  EXPECT_NO_THROW(parseGraph(withMask("any(doc[i] == h for i in range(16384))"), "g.json"));
  for (const std::string_view opener : {"(", "-", "not ", "2 ** ", "abs(", "doc[", "1 if h else "})
    EXPECT_TRUE(isRefused(withMask(repeated(opener, 5000) + "h"), "over the limit of 200 levels")) << opener;
  EXPECT_TRUE(isRefused(withMask("any(h for i in range(99999999999999999999))"), "over the limit of 16384"));
  EXPECT_TRUE(isRefused(withMask(repeated("any(", 9) + "h" + repeated(" for i in range(9999))", 9)),
                        "over the limit of 262144 terms"));
  EXPECT_TRUE(isRefused(repeated("[", 100000), "over the limit of 32 levels"));
  EXPECT_TRUE(isRefused(std::string((16 << 20) + 1, ' '), "over the limit of 16777216 bytes"));
}

} // namespace
} // namespace samebits
