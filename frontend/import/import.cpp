#include "frontend/import/import.h"

#include "frontend/import/import_expr.h"
#include "frontend/import/long_sums.h"
#include "ir/attn.h"

namespace samebits {
namespace {

class Importer {
public:
  Importer(const Graph& graph, attn::GraphOp op) : graph(graph), emit(op), tensors(graph.tensors.size()) {
    emit.setInsertionPointToEnd(&op.getNodes().emplaceBlock());
  }

  void importAll() {
    for (auto [id, tensor] : llvm::enumerate(graph.tensors)) {
      if (!tensor.isInput)
        continue;
      locate(tensor.where);
      tensors[id] = attn::InputOp::create(emit, typeOf(id), id, /*gradient=*/false);
      if (tensor.wantsGrad)
        attn::WantGradientOp::create(emit, tensors[id], id);
    }
    for (const Node& node : graph.nodes)
      std::visit(
          [&](const auto& typed) {
            locate(typed.where);
            import(typed);
          },
          node);
    for (const TensorId id : graph.outputs)
      attn::OutputOp::create(emit, tensors[id].getLoc(), tensors[id], id, /*gradient=*/false);
  }

private:
  void locate(const SourceLocation& where) {
    emit.setLoc(mlir::FileLineColLoc::get(emit.getContext(), graph.file, where.line, where.column));
  }

  Type elementTypeOf(DType dtype) {
    switch (dtype) {
    case DType::BF16: return emit.getBF16Type();
    case DType::F16: return emit.getF16Type();
    case DType::F32: return emit.getF32Type();
    case DType::F64: return emit.getF64Type();
    default: return emit.getIntegerType(dtype == DType::Bool ? 1 : 8 * bytesOf(dtype));
    }
  }

  attn::TensorType typeOf(TensorId id) {
    const TensorDecl& tensor = graph.tensors[id];
    const auto dims = llvm::map_to_vector(
        tensor.shape, [](Dim dim) { return dim.isLiteral() ? dim.literal : ~int64_t{dim.size}; });
    return attn::TensorType::get(emit.getContext(), dims, elementTypeOf(tensor.dtype));
  }

  Value optional(std::optional<TensorId> id) const { return id ? tensors[*id] : Value(); }

  void import(const AttentionNode& node) {
    Value mask;
    if (node.maskMod) {
      auto op = attn::MaskOp::create(emit);
      importExpr(emit, op.getKeep(), *node.maskMod, graph.file, tensors);
      mask = op;
    }
    const attn::TensorType out = typeOf(node.out);
    SmallVector<int64_t> rows(out.getDims().drop_back());
    if (node.cuSeqlensQ)
      std::swap(rows[0], rows[1]);
    const auto lse = attn::TensorType::get(emit.getContext(), rows, emit.getF32Type());
    auto op = attn::AttentionOp::create(emit, out, lse, lse.withAxis(attn::rowStateCount),
                                        tensors[node.query], tensors[node.key], tensors[node.value], mask,
                                        optional(node.sinks), optional(node.cuSeqlensQ),
                                        optional(node.cuSeqlensKv), optional(node.pageTable),
                                        optional(node.kvLens), llvm::APFloat(static_cast<float>(node.scale)));
    if (node.scoreMod)
      importExpr(emit, op.getScoreMod(), *node.scoreMod, graph.file, tensors);
    tensors[node.out] = op.getOut();
    if (node.lse)
      tensors[*node.lse] = op.getLse();
  }

  void import(const LinearNode& node) {
    tensors[node.out] = attn::MatmulOp::create(emit, typeOf(node.out), tensors[node.input],
                                               tensors[node.weight], optional(node.bias), false, false);
  }

  void import(const MapNode& node) {
    const attn::TensorType type = typeOf(node.out);
    const SplitExpr split = splitLongSums(node.expr, type.getRank(), static_cast<int>(tensors.size()));
    for (const LongSum& sum : split.sums) {
      const auto dims = llvm::map_to_vector(sum.axes, [&](int axis) { return type.getDims()[axis]; });
      const auto sums = attn::TensorType::get(emit.getContext(), dims, emit.getF32Type());
      auto op = attn::SumOp::create(emit, sums, sums.withAxis(sum.length).getDims());
      importExpr(emit, op.getTerm(), sum.term, graph.file, tensors);
      tensors.push_back(op);
    }
    auto op = attn::MapOp::create(emit, type);
    importExpr(emit, op.getElement(), split.rest, graph.file, tensors);
    tensors[node.out] = op;
  }

  const Graph& graph;
  Emitter emit;
  Values tensors;
};

} // namespace

mlir::OwningOpRef<ModuleOp> importGraph(const Graph& graph, mlir::MLIRContext& context) {
  const mlir::Location file = mlir::FileLineColLoc::get(&context, graph.file, 0, 0);
  mlir::OwningOpRef<ModuleOp> module = ModuleOp::create(file);
  auto builder = mlir::OpBuilder::atBlockEnd(module->getBody());
  Importer(graph, attn::GraphOp::create(builder, file)).importAll();
  return module;
}

} // namespace samebits
