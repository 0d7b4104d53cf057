#include "frontend/graph.h"

#include <algorithm>

namespace samebits::inline frontend {
namespace {

void append(std::vector<TensorId>& list, std::initializer_list<std::optional<TensorId>> tensors) {
  for (const auto& tensor : tensors)
    if (tensor)
      list.push_back(*tensor);
}

void appendLoads(std::vector<TensorId>& list, const Expr& expr) {
  for (const ExprNode& node : expr.nodes)
    if (node.op == ExprOp::Load)
      list.push_back(static_cast<TensorId>(node.integer));
}

std::vector<TensorId> distinct(std::vector<TensorId> list) {
  std::ranges::sort(list);
  list.erase(std::unique(list.begin(), list.end()), list.end());
  return list;
}

/// Sets `marks` on the floats among `to`, if any of `from` is marked.
void spread(const Graph& graph, std::vector<bool>& marks, const std::vector<TensorId>& from,
            const std::vector<TensorId>& to) {
  if (std::ranges::any_of(from, [&](TensorId id) { return marks[id]; }))
    for (const TensorId id : to)
      marks[id] = isFloat(graph.tensors[id].dtype);
}

enum class Visit : uint8_t { NotYet, Open, Done };

void visitFill(const Graph& graph, TensorId id, std::vector<Visit>& visits, std::vector<TensorId>& order) {
  const TensorDecl& tensor = graph.tensors[id];
  if (visits[id] == Visit::Open)
    failAt(tensor.where, "the fill of '{}' depends on itself, which is a cycle", tensor.name);
  if (visits[id] == Visit::Done)
    return;
  visits[id] = Visit::Open;
  if (tensor.fill)
    for (const TensorId operand : operandsOf(*tensor.fill))
      visitFill(graph, operand, visits, order);
  visits[id] = Visit::Done;
  order.push_back(id);
}

} // namespace

std::optional<TensorId> findTensor(const Graph& graph, std::string_view name) {
  const auto found = std::ranges::find(graph.tensors, name, &TensorDecl::name);
  if (found == graph.tensors.end())
    return std::nullopt;
  return static_cast<TensorId>(found - graph.tensors.begin());
}

std::string gradientName(const TensorDecl& tensor) {
  return "grad_" + tensor.name;
}

std::string describeShape(const Graph& graph, const std::vector<Dim>& shape) {
  std::string text;
  for (const Dim& dim : shape)
    text += (text.empty() ? "" : ", ") +
            (dim.isLiteral() ? std::to_string(dim.literal) : graph.sizes[dim.size].name);
  return "[" + text + "]";
}

std::vector<const Expr*> expressionsOf(const AttentionNode& node) {
  std::vector<const Expr*> present;
  for (const auto* expr : {&node.scoreMod, &node.maskMod, &node.origins.firstKey, &node.origins.queryId,
                           &node.origins.keyId, &node.outFactor})
    if (*expr)
      present.push_back(&**expr);
  if (const auto& dropout = node.dropout)
    present.insert(present.end(), {&dropout->threshold, &dropout->seed, &dropout->position});
  return present;
}

std::vector<TensorId> operandsOf(const Expr& expr) {
  std::vector<TensorId> list;
  appendLoads(list, expr);
  return distinct(std::move(list));
}

std::vector<TensorId> operandsOf(const Node& node) {
  std::vector<TensorId> list;
  if (const auto* attention = std::get_if<AttentionNode>(&node)) {
    append(list, {attention->query, attention->key, attention->value, attention->sinks, attention->cuSeqlensQ,
                  attention->cuSeqlensKv, attention->pageTable, attention->kvLens, attention->scaleInput});
    if (const auto& blocks = attention->blocks)
      for (const BlockList& each : {blocks->partial, blocks->full.value_or(blocks->partial)})
        append(list, {each.counts, each.indices});
    if (attention->keyIndices)
      list.push_back(attention->keyIndices->indices);
    for (const Expr* expr : expressionsOf(*attention))
      appendLoads(list, *expr);
  } else if (const auto* linear = std::get_if<LinearNode>(&node)) {
    append(list, {linear->input, linear->weight, linear->bias, linear->offsets});
  } else if (const auto* reduce = std::get_if<ReduceNode>(&node)) {
    appendLoads(list, reduce->expr);
  } else {
    appendLoads(list, std::get<MapNode>(node).expr);
  }
  return distinct(std::move(list));
}

std::vector<TensorId> resultsOf(const Node& node) {
  std::vector<TensorId> list{std::visit([](const auto& each) { return each.out; }, node)};
  if (const auto* attention = std::get_if<AttentionNode>(&node))
    append(list, {attention->lse});
  return list;
}

std::vector<bool> tensorsWithGradients(const Graph& graph) {
  std::vector<bool> varies(graph.tensors.size());
  std::vector<bool> matters(graph.tensors.size());
  for (size_t id = 0; id < graph.tensors.size(); ++id)
    varies[id] = graph.tensors[id].wantsGrad;
  for (const Node& node : graph.nodes)
    spread(graph, varies, operandsOf(node), resultsOf(node));
  for (const TensorId id : graph.outputs)
    matters[id] = isFloat(graph.tensors[id].dtype);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node)
    spread(graph, matters, resultsOf(*node), operandsOf(*node));
  for (size_t id = 0; id < varies.size(); ++id)
    varies[id] = varies[id] && matters[id];
  return varies;
}

std::vector<TensorId> inputsInFillOrder(const Graph& graph) {
  std::vector<Visit> visits(graph.tensors.size());
  std::vector<TensorId> order;
  for (TensorId id = 0; id < std::ssize(graph.tensors) && graph.tensors[id].isInput; ++id)
    visitFill(graph, id, visits, order);
  return order;
}

void requireDifferentiable(const Graph& graph) {
  const std::vector<bool> hasGradient = tensorsWithGradients(graph);
  for (const Node& node : graph.nodes) {
    const auto* attention = std::get_if<AttentionNode>(&node);
    if (attention && attention->pageTable &&
        std::ranges::any_of(resultsOf(node), [&](TensorId id) { return hasGradient[id]; }))
      failAt(attention->where,
             "paged attention is forward only, but a gradient would pass through '{}'; run it without "
             "gradients, or take \"grad\" off the inputs that it reads",
             graph.tensors[attention->out].name);
    if (attention && attention->outFactor)
      for (const TensorId id : operandsOf(*attention->outFactor))
        if (hasGradient[id])
          failAt(attention->where, "'value_scale' has no gradient, but one is wanted through '{}'",
                 graph.tensors[id].name);
  }
}

void checkShapeRule(const Graph& graph, const ShapeRule& rule, int64_t first, int64_t second) {
  const auto require = [&](bool holds, std::string_view relation) {
    if (!holds)
      failAt(rule.where, "the {} of '{}' (axis {}) is {}, but must {} that of '{}' (axis {}), which is {}",
             rule.subject, graph.tensors[rule.first.tensor].name, rule.first.axis, first, relation,
             graph.tensors[rule.second.tensor].name, rule.second.axis, second);
  };
  switch (rule.kind) {
  case ShapeRule::Kind::Equal: return require(first == second, "equal");
  case ShapeRule::Kind::EqualOrOne: return require(first == second || first == 1, "be 1 or equal");
  case ShapeRule::Kind::Divides: return require(first == 0 ? second == 0 : second % first == 0, "divide");
  case ShapeRule::Kind::OneMore: return require(first - 1 == second, "be one more than");
  case ShapeRule::Kind::CoversOrOne: return require(first >= second || first == 1, "be 1 or at least");
  case ShapeRule::Kind::Covers:
    if (second > 0 && first <= (second - 1) / rule.factor)
      require(false, fmt::format("be enough, in blocks of {}, for", rule.factor));
    return;
  case ShapeRule::Kind::NotEmpty:
    if (first == 0)
      failAt(rule.where, "the {} of '{}' (axis {}) must be at least 1", rule.subject,
             graph.tensors[rule.first.tensor].name, rule.first.axis);
  }
}

} // namespace samebits::inline frontend
