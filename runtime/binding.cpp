#include "runtime/binding.h"

#include "support/spelling.h"

#include <algorithm>

namespace samebits::inline runtime {
namespace {

/// Checks all but the named sizes. `prefix` is "grad_" for a gradient.
void checkDeclaration(const Graph& graph, const TensorDecl& tensor, std::string_view prefix,
                      const TensorView& view) {
  if (view.dtype != tensor.dtype)
    failAt(tensor.where, "the tensor '{}{}' has dtype {}, but the graph expects {}", prefix, tensor.name,
           nameOf(view.dtype), nameOf(tensor.dtype));
  const auto fits = [](const Dim& dim, int64_t extent) {
    return dim.isLiteral() ? dim.literal == extent : extent >= 0;
  };
  if (!std::ranges::equal(tensor.shape, view.shape, fits))
    failAt(tensor.where, "the tensor '{}{}' has shape {}, but the graph expects {}", prefix, tensor.name,
           describeShape(view.shape), describeShape(graph, tensor.shape));
  if (view.strides.size() != view.shape.size())
    failAt(tensor.where, "the tensor '{}{}' has {} strides for {} axes", prefix, tensor.name,
           view.strides.size(), view.shape.size());
}

[[noreturn]] void failOnSize(const Graph& graph, TensorId id, size_t axis,
                             std::span<const TensorView* const> tensors, int64_t bound) {
  const TensorDecl& tensor = graph.tensors[id];
  const Dim dim = tensor.shape[axis];
  std::string source = "was set to";
  for (TensorId other = id; other >= 0; --other)
    for (size_t i = 0; tensors[other] && i < graph.tensors[other].shape.size(); ++i)
      if (graph.tensors[other].shape[i] == dim && tensors[other]->shape[i] == bound)
        source = fmt::format("is, by axis {} of '{}',", i, graph.tensors[other].name);
  failAt(tensor.where, "the tensor '{}' has shape {}, but the graph expects {}, and the size {} {} {}",
         tensor.name, describeShape(tensors[id]->shape), describeShape(graph, tensor.shape),
         graph.sizes[dim.size].name, source, bound);
}

const TensorView* findView(const ViewMap& tensors, std::string_view name) {
  const auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : &found->second;
}

bool hasGradientView(const Graph& graph, TensorId id) {
  const TensorDecl& tensor = graph.tensors[id];
  return tensor.wantsGrad || (isFloat(tensor.dtype) && std::ranges::count(graph.outputs, id) > 0);
}

} // namespace

void bindTensor(const Graph& graph, TensorId tensor, std::span<const TensorView* const> tensors,
                std::span<int64_t> sizes) {
  const std::vector<Dim>& shape = graph.tensors[tensor].shape;
  const TensorView& view = *tensors[tensor];
  checkDeclaration(graph, graph.tensors[tensor], "", view);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].isLiteral())
      continue;
    int64_t& size = sizes[shape[axis].size];
    if (size >= 0 && size != view.shape[axis])
      failOnSize(graph, tensor, axis, tensors, size);
    size = view.shape[axis];
  }
}

void checkShapeRules(const Graph& graph, std::span<const int64_t> sizes) {
  const auto extent = [&](ShapeRule::Axis at) {
    return extentOf(graph.tensors[at.tensor].shape[at.axis], sizes);
  };
  for (const ShapeRule& rule : graph.shapeRules)
    checkShapeRule(graph, rule, extent(rule.first), extent(rule.second));
}

void bindSizes(const Graph& graph, std::span<const TensorView* const> tensors, std::span<int64_t> sizes) {
  std::ranges::fill(sizes, -1);
  for (TensorId id = 0; id < std::ssize(graph.tensors); ++id) {
    if (id < std::ssize(tensors) && tensors[id])
      bindTensor(graph, id, tensors, sizes);
    else if (graph.tensors[id].isInput)
      failAt(graph.tensors[id].where, "the input '{}' is missing", graph.tensors[id].name);
  }
  checkShapeRules(graph, sizes);
}

Sizes bindSizes(const Graph& graph, const ViewMap& tensors) {
  std::vector<const TensorView*> views(graph.tensors.size());
  for (TensorId id = 0; id < std::ssize(views); ++id)
    if (graph.tensors[id].isInput || std::ranges::count(graph.outputs, id) > 0)
      views[id] = findView(tensors, graph.tensors[id].name);
  Sizes sizes(graph.sizes.size());
  bindSizes(graph, views, sizes);
  for (TensorId id = 0; id < std::ssize(views); ++id)
    if (const TensorView* gradient = findView(tensors, gradientName(graph.tensors[id]));
        gradient && hasGradientView(graph, id))
      checkGradient(graph, id, *gradient, sizes);
  return sizes;
}

void checkGradient(const Graph& graph, TensorId tensor, const TensorView& view,
                   std::span<const int64_t> sizes) {
  const TensorDecl& declared = graph.tensors[tensor];
  checkDeclaration(graph, declared, "grad_", view);
  if (!std::ranges::equal(declared.shape, view.shape, {},
                          [&](const Dim& dim) { return extentOf(dim, sizes); }))
    failAt(declared.where, "the tensor '{}' has shape {}, but '{}' has shape {}", gradientName(declared),
           describeShape(view.shape), declared.name, describeShape(shapeOf(declared, sizes)));
}

std::vector<int64_t> shapeOf(const TensorDecl& tensor, std::span<const int64_t> sizes) {
  std::vector<int64_t> shape;
  shape.reserve(tensor.shape.size());
  for (const Dim& dim : tensor.shape)
    shape.push_back(extentOf(dim, sizes));
  return shape;
}

TensorMap allocateResults(const Graph& graph, std::span<const int64_t> sizes, bool grad) {
  TensorMap results;
  const auto allocate = [&](const std::string& name, const TensorDecl& tensor) {
    results.emplace(name, Tensor(tensor.dtype, shapeOf(tensor, sizes), quote(name)));
  };
  for (const TensorId id : graph.outputs)
    allocate(graph.tensors[id].name, graph.tensors[id]);
  for (const TensorDecl& tensor : graph.tensors)
    if (grad && tensor.wantsGrad)
      allocate(gradientName(tensor), tensor);
  return results;
}

} // namespace samebits::inline runtime
