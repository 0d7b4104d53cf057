#include "frontend/import/import.h"

#include "frontend/faults.h"
#include "frontend/import/import_expr.h"
#include "ir/attn.h"
#include "support/spelling.h"

namespace samebits::inline frontend {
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
      tensors[id] = attn::InputOp::create(emit, typeOf(id), id, /*gradient=*/false, tensor.onHost);
      name(id);
      if (tensor.wantsGrad)
        attn::WantGradientOp::create(emit, tensors[id], id);
    }
    for (const Node& node : graph.nodes) {
      std::visit(
          [&](const auto& typed) {
            locate(typed.where);
            import(typed);
          },
          node);
      ++nodeNumber;
    }
    for (const TensorId id : graph.outputs)
      attn::OutputOp::create(emit, tensors[id].getLoc(), tensors[id], id, /*gradient=*/false);
  }

private:
  void locate(const SourceLocation& where) {
    emit.setLoc(mlir::FileLineColLoc::get(emit.getContext(), graph.file, where.line, where.column));
  }

  /// For the messages of kernels.
  void name(TensorId id) {
    Operation* op = tensors[id].getDefiningOp();
    op->setLoc(mlir::NameLoc::get(emit.getStringAttr(quote(graph.tensors[id].name)), op->getLoc()));
  }

  Type elementTypeOf(DType dtype) {
    switch (dtype) {
    case DType::BF16: return emit.getBF16Type();
    case DType::F16: return emit.getF16Type();
    case DType::F32: return emit.getF32Type();
    case DType::F64: return emit.getF64Type();
    case DType::E4M3: return emit.getType<mlir::Float8E4M3FNType>();
    case DType::E5M2: return emit.getType<mlir::Float8E5M2Type>();
    case DType::E4M3Fnuz: return emit.getType<mlir::Float8E4M3FNUZType>();
    case DType::E5M2Fnuz: return emit.getType<mlir::Float8E5M2FNUZType>();
    default: return emit.getIntegerType(dtype == DType::Bool ? 1 : 8 * bytesOf(dtype));
    }
  }

  static int64_t importDim(Dim dim) { return dim.isLiteral() ? dim.literal : ~int64_t{dim.size}; }

  attn::TensorType typeOf(TensorId id) {
    const TensorDecl& tensor = graph.tensors[id];
    const auto dims = llvm::map_to_vector(tensor.shape, importDim);
    return attn::TensorType::get(emit.getContext(), dims, elementTypeOf(tensor.dtype));
  }

  Value optional(std::optional<TensorId> id) const { return id ? tensors[*id] : Value(); }

  attn::MaskOp importKeep(const Expr& keep) {
    auto op = attn::MaskOp::create(emit, ValueRange(), nullptr);
    importExpr(emit, op.getKeep(), keep, graph.file, tensors);
    return op;
  }

  Value importMask(const AttentionNode& node) {
    const Origins& origins = node.origins;
    if (!node.maskMod && !node.blocks && !node.keyIndices && !origins.firstKey)
      return {};
    attn::MaskOp op = importKeep(node.maskMod.value_or(Expr{{{.type = ScalarType::Bool, .integer = 1}}}));
    if (node.blocks) {
      op.setBlockSize(ArrayRef<int64_t>(node.blocks->size));
      for (const std::optional<BlockList>& list : {std::optional(node.blocks->partial), node.blocks->full})
        if (list)
          op.getListsMutable().append({tensors[list->counts], tensors[list->indices]});
    }
    if (node.keyIndices) {
      op.setBlockSize(ArrayRef<int64_t>{1, node.keyIndices->block});
      op.getListsMutable().append(tensors[node.keyIndices->indices]);
    }
    for (const auto& [region, expr] : {std::pair(&op.getFirstKey(), &origins.firstKey),
                                       {&op.getQueryId(), &origins.queryId},
                                       {&op.getKeyId(), &origins.keyId}})
      if (*expr)
        importExpr(emit, *region, **expr, graph.file, tensors);
    op.setGiven(origins.isGiven);
    op.setEncloses(origins.encloses && (origins.firstKey || origins.keyId));
    return op;
  }

  Value importWeighting(const AttentionNode& node) {
    if (!node.outFactor)
      return {};
    auto op = attn::WeightingOp::create(emit);
    importExpr(emit, op.getFactor(), *node.outFactor, graph.file, tensors);
    if (const auto& dropout = node.dropout)
      for (const auto& [region, expr] : {std::pair(&op.getThreshold(), &dropout->threshold),
                                         {&op.getSeed(), &dropout->seed},
                                         {&op.getPosition(), &dropout->position}})
        importExpr(emit, *region, *expr, graph.file, tensors);
    return op;
  }

  void importFaults(const AttentionNode& node, const Faults& faults, Value mask) {
    const SmallVector<StringRef> messages(faults.messages.begin(), faults.messages.end());
    auto op = attn::CheckBoundsOp::create(
        emit, tensors[node.query], tensors[node.key], importKeep(faults.happens),
        node.blocks || node.keyIndices ? mask : Value(), optional(node.cuSeqlensQ),
        optional(node.cuSeqlensKv), optional(node.pageTable), optional(node.kvLens),
        emit.getStrArrayAttr(messages), nodeNumber, faults.differByHead);
    importExpr(emit, op.getCause(), faults.cause, graph.file, tensors);
  }

  void import(const AttentionNode& node) {
    const Value mask = importMask(node);
    if (const std::optional<Faults> faults = faultsOf(graph, node))
      importFaults(node, *faults, mask);
    const attn::TensorType out = typeOf(node.out);
    SmallVector<int64_t> rows(out.getDims().drop_back());
    if (node.cuSeqlensQ)
      std::swap(rows[0], rows[1]);
    const auto lse = attn::TensorType::get(emit.getContext(), rows, emit.getF32Type());
    auto op = attn::AttentionOp::create(
        emit, out, lse, lse.withAxis(attn::rowStateCount + (node.dropout ? attn::generatorWords : 0)),
        tensors[node.query], tensors[node.key], tensors[node.value], mask, importWeighting(node),
        optional(node.sinks), optional(node.cuSeqlensQ), optional(node.cuSeqlensKv), optional(node.pageTable),
        optional(node.kvLens), optional(node.scaleInput), llvm::APFloat(static_cast<float>(node.scale)));
    if (node.scoreMod)
      importExpr(emit, op.getScoreMod(), *node.scoreMod, graph.file, tensors);
    tensors[node.out] = op.getOut();
    if (node.lse)
      tensors[*node.lse] = op.getLse();
  }

  void import(const LinearNode& node) {
    tensors[node.out] = attn::MatmulOp::create(
        emit, typeOf(node.out), tensors[node.input], tensors[node.weight], optional(node.bias),
        optional(node.offsets), false, false, graph.tensors[node.weight].shape.size() == 3, node.parts);
  }

  void import(const MapNode& node) {
    const attn::TensorType type = typeOf(node.out);
    Values sums;
    for (const LongSum& sum : node.split ? ArrayRef(node.split->sums) : ArrayRef<LongSum>()) {
      const auto dims = llvm::map_to_vector(sum.axes, [&](int axis) { return type.getDims()[axis]; });
      const auto out = attn::TensorType::get(emit.getContext(), dims, emit.getF32Type());
      auto op =
          attn::ReduceOp::create(emit, out, attn::Reduction::SumInOrder, out.withAxis(sum.length).getDims());
      importExpr(emit, op.getTerm(), sum.term, graph.file, tensors, sums);
      sums.push_back(op);
    }
    auto op = attn::MapOp::create(emit, type);
    importExpr(emit, op.getElement(), node.split ? node.split->rest : node.expr, graph.file, tensors, sums);
    tensors[node.out] = op;
    name(node.out);
  }

  void import(const ReduceNode& node) {
    const attn::TensorType type = typeOf(node.out);
    auto op = attn::ReduceOp::create(
        emit, type, node.kind == ReduceNode::Kind::Sum ? attn::Reduction::Sum : attn::Reduction::Max,
        type.withAxis(importDim(node.length)).getDims());
    importExpr(emit, op.getTerm(), node.expr, graph.file, tensors);
    tensors[node.out] = op;
    name(node.out);
  }

  const Graph& graph;
  Emitter emit;
  Values tensors;
  uint32_t nodeNumber = 0;
};

} // namespace

mlir::OwningOpRef<ModuleOp> importGraph(const Graph& graph, mlir::MLIRContext& context) {
  const mlir::Location file = mlir::FileLineColLoc::get(&context, graph.file, 0, 0);
  mlir::OwningOpRef<ModuleOp> module = ModuleOp::create(file);
  auto builder = mlir::OpBuilder::atBlockEnd(module->getBody());
  Importer(graph, attn::GraphOp::create(builder, file)).importAll();
  return module;
}

} // namespace samebits::inline frontend
