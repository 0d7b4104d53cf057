#include "frontend/read_weighting.h"

#include "frontend/expr_copy.h"
#include "frontend/read_expr.h"

#include <cmath>

namespace samebits::inline frontend {
namespace {

using enum ExprOp;
using enum ScalarType;

class WeightingReader {
public:
  WeightingReader(AttentionNode& node, const Fields& fields, GraphScope& scope)
      : node(node), fields(fields), scope(scope), operands(scope, fields) {}

  void read() {
    if (fields.find("key_scale"))
      node.scoreMod = withKeyScale(loadScale("key"));
    std::optional<int> factor;
    if (fields.find("value_scale"))
      factor = loadScale("value");
    if (fields.find("dropout")) {
      const int probability = readProbability();
      node.dropout = Dropout{thresholdOf(probability), readSeed(), positionOfQuery()};
      factor = factor ? apply(Mul, {*factor, compensation(probability)}) : compensation(probability);
    } else if (fields.find("seed")) {
      failAt(fields.at("seed"), "'seed' needs 'dropout' too");
    }
    if (factor)
      node.outFactor = builder.finish(*factor);
  }

private:
  int apply(ExprOp op, std::vector<int> values) { return builder.promoted(op, std::move(values), Int, {}); }
  int integer(uint64_t bits) { return builder.integer(static_cast<int64_t>(bits), {}); }
  int real(double value) { return builder.real(value, {}); }
  int variable(ModVariable name) {
    return builder.add(Variable, name == ModVariable::Score ? Float : Int, {}, {},
                       static_cast<int64_t>(name));
  }
  int extent(Dim dim) {
    return dim.isLiteral() ? integer(dim.literal) : builder.add(Size, Int, {}, {}, dim.size);
  }

  int loadScale(const std::string& operand) {
    const std::string key = operand + "_scale";
    if (!isFp8(operands[operand].dtype))
      failAt(fields.at(key), "'{}' is for fp8, and the {} is {}", key, operand,
             nameOf(operands[operand].dtype));
    operands.requireType(key, DType::F32);
    std::vector<int> indices;
    if (!operands[key].shape.empty()) {
      operands.requireLayout(key, "[Hkv] (or rank 0)");
      operands.require({key, 0}, ShapeRule::Kind::Equal, {operand, node.pageTable ? 2 : 1},
                       "number of heads");
      const int group = apply(FloorDiv, {extent(operands["query"].shape[1]), extent(operands[key].shape[0])});
      indices.push_back(apply(FloorDiv, {variable(ModVariable::Head), group}));
    }
    return builder.add(Load, Float, indices, {}, fields.tensor(key));
  }

  Expr withKeyScale(int scale) {
    const int score = apply(Mul, {variable(ModVariable::Score), scale});
    const auto scaled = [&](const ExprNode& each) {
      return isVariable(each, ModVariable::Score) ? std::optional(score) : std::nullopt;
    };
    return builder.finish(node.scoreMod ? copyExpr(builder, *node.scoreMod, scaled).back() : score);
  }

  int readProbability() {
    if (fields.get("dropout").kind == Json::Kind::String) {
      operands.requireType("dropout", DType::F32);
      if (!operands["dropout"].onHost)
        failAt(fields.at("dropout"), "'dropout' must be a number, or name an input with \"host\": true");
      return builder.add(Load, Float, {}, {}, fields.tensor("dropout"));
    }
    const double probability = fields.number("dropout");
    if (probability < 0 || probability > 1)
      failAt(fields.at("dropout"), "'dropout' is a probability, from 0 to 1, not {}", probability);
    return real(static_cast<float>(probability));
  }

  /// In steps that f32 and f64 both take exactly.
  Expr thresholdOf(int probability) {
    const int steps = builder.cast(apply(Mul, {probability, real(0x1p24)}), Int);
    return builder.finish(apply(Mul, {apply(Min, {steps, integer(0xffffff)}), integer(256)}));
  }

  int compensation(int probability) {
    const int isProper = builder.add(And, Bool,
                                     {builder.compare(GreaterEqual, probability, real(0), {}),
                                      builder.compare(Less, probability, real(1), {})},
                                     {});
    const int otherwise =
        builder.select(builder.compare(Equal, probability, real(1), {}), real(0), real(NAN), {});
    return builder.select(isProper, apply(Div, {real(1), apply(Sub, {real(1), probability})}), otherwise, {});
  }

  Expr readSeed() {
    const Json& source = fields.get("seed");
    int seed = 0;
    if (source.kind == Json::Kind::Number) {
      seed = integer(readCount(scope, source, "'seed'"));
    } else {
      const Expr given = readExpr(source, ExprContext::integerOfQuery(), scope);
      if (computedFrom(given, ModVariable::KeyIndex).back())
        failAt(fields.at("seed"), "'seed' belongs to a query, so it cannot read kv_idx");
      seed = copyExpr(builder, given).back();
    }
    seed = apply(Add, {seed, apply(Mul, {variable(ModVariable::Batch), integer(0xd1b54a32d192ed03)})});
    return builder.finish(
        apply(Add, {seed, apply(Mul, {variable(ModVariable::Head), integer(0x8cb92ba72f3d8dd7)})}));
  }

  Expr positionOfQuery() {
    const int end = apply(Add, {variable(ModVariable::QueryIndex), variable(ModVariable::KeyLength)});
    return builder.finish(apply(Sub, {end, variable(ModVariable::QueryLength)}));
  }

  AttentionNode& node;
  const Fields& fields;
  GraphScope& scope;
  NodeOperands operands;
  ExprBuilder builder;
};

} // namespace

void readWeighting(AttentionNode& node, const Fields& fields, GraphScope& scope) {
  WeightingReader(node, fields, scope).read();
}

} // namespace samebits::inline frontend
