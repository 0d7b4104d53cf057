#include "check/probe_mods.h"

#include "frontend/expr_copy.h"

namespace samebits::check {
namespace {

using enum ExprOp;
using enum ModVariable;

class Rewriter {
public:
  Rewriter(const Graph& graph, const ModInputs& inputs) : graph(graph), inputs(inputs) {}

  Expr plain(const Expr& original) { return builder.finish(copy(original)); }

  Expr mask(const AttentionNode& node) {
    int kept = node.maskMod ? copy(*node.maskMod) : builder.boolean(true, {});
    if (node.blocks) {
      const int state = blockState(*node.blocks);
      kept =
          logic(Or, compare(Equal, state, integer(2)), logic(And, compare(Equal, state, integer(1)), kept));
    }
    kept = logic(And, kept, logic(And, isOwnKey(), compare(GreaterEqual, original(QueryIndex), integer(0))));
    const int phase = arithmetic(Mod, variable(QueryIndex), integer(openRowPeriod));
    return builder.finish(logic(Or, kept, compare(Less, phase, place(PlaceOpenRows))));
  }

  Expr firstKey(const Origins& origins) {
    int first = origins.firstKey ? copy(*origins.firstKey) : integer(0);
    if (!origins.isGiven)
      first = arithmetic(Min, arithmetic(Max, first, integer(0)), place(PlaceKeyLength));
    return builder.finish(arithmetic(Add, first, place(PlaceKeysInFront)));
  }

  Expr amongKeys(const Expr& position) {
    return builder.finish(arithmetic(Add, copy(position), place(PlaceKeysInFront)));
  }

  Expr keyId(const Expr& id) {
    return builder.finish(builder.select(isOwnKey(), copy(id), integer(INT64_MIN), {}));
  }

private:
  int integer(int64_t value) { return builder.integer(value, {}); }
  int logic(ExprOp op, int a, int b) { return builder.add(op, ScalarType::Bool, {a, b}, {}); }
  int arithmetic(ExprOp op, int a, int b) { return builder.add(op, ScalarType::Int, {a, b}, {}); }
  int compare(ExprOp op, int a, int b) { return builder.compare(op, a, b, {}); }
  int variable(ModVariable name) {
    return builder.add(Variable, ScalarType::Int, {}, {}, static_cast<int64_t>(name));
  }
  int load(TensorId tensor, std::vector<int> indices) {
    return builder.add(Load, ScalarType::Int, std::move(indices), {}, tensor);
  }
  int place(PlaceColumn column) { return load(inputs.place, {variable(Batch), integer(column)}); }

  /// What a variable was in the user's problem.
  int original(ModVariable name) {
    switch (name) {
    case Batch: return place(PlaceBatch);
    case Head: return arithmetic(Add, variable(name), place(PlaceFirstHead));
    case QueryIndex: return arithmetic(Add, variable(name), place(PlaceFirstQuery));
    case KeyIndex: return arithmetic(Sub, variable(name), place(PlaceKeysInFront));
    case QueryLength: return place(PlaceQueryLength);
    default: return place(PlaceKeyLength);
    }
  }

  int isOwnKey() {
    return logic(And, compare(GreaterEqual, original(KeyIndex), integer(0)),
                 compare(Less, original(KeyIndex), original(KeyLength)));
  }

  int blockState(const Blocks& blocks) {
    const auto wrapped = [&](ModVariable name, int axis) {
      const int extent =
          builder.add(Size, ScalarType::Int, {}, {}, graph.tensors[inputs.listed].shape[axis].size);
      return arithmetic(Mod, original(name), extent);
    };
    return load(inputs.listed, {wrapped(Batch, 0), wrapped(Head, 1),
                                arithmetic(FloorDiv, original(QueryIndex), integer(blocks.size[0])),
                                arithmetic(FloorDiv, original(KeyIndex), integer(blocks.size[1]))});
  }

  int copy(const Expr& expr) {
    return copyExpr(builder, expr,
                    [&](const ExprNode& node) -> std::optional<int> {
                      if (node.op == Variable && !isVariable(node, Score))
                        return original(static_cast<ModVariable>(node.integer));
                      if (node.op == Size)
                        return load(inputs.sizes, {integer(node.integer)});
                      if (node.op == Load)
                        return builder.add(Load, node.type, node.operands,
                                           {.line = node.line, .column = node.column},
                                           inputs.captured.at(static_cast<TensorId>(node.integer)));
                      return std::nullopt;
                    })
        .back();
  }

  const Graph& graph;
  const ModInputs& inputs;
  ExprBuilder builder;
};

} // namespace

void rewriteMods(const Graph& probeGraph, const ModInputs& inputs, const AttentionNode& original,
                 AttentionNode& probe) {
  Rewriter rewriter(probeGraph, inputs);
  if (original.scoreMod)
    probe.scoreMod = rewriter.plain(*original.scoreMod);
  if (original.outFactor)
    probe.outFactor = rewriter.plain(*original.outFactor);
  if (const auto& dropout = original.dropout)
    probe.dropout = {rewriter.plain(dropout->threshold), rewriter.plain(dropout->seed),
                     rewriter.amongKeys(dropout->position)};
  probe.maskMod = rewriter.mask(original);
  const Origins& origins = original.origins;
  probe.origins = {.firstKey = rewriter.firstKey(origins), .isGiven = origins.isGiven};
  if (origins.queryId)
    probe.origins.queryId = rewriter.plain(*origins.queryId);
  if (origins.keyId)
    probe.origins.keyId = rewriter.keyId(*origins.keyId);
}

} // namespace samebits::check
