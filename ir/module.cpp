#include "ir/module.h"

#include "ir/attn.h"
#include "ir/tile.h"
#include "ir/wave.h"

#include <mlir/IR/Iterators.h>

namespace samebits::inline ir {

static constexpr StringRef targetAttribute = "attn.target";
static constexpr StringRef deterministicAttribute = "attn.deterministic";

void registerDialects(mlir::DialectRegistry& registry) {
  registry.insert<attn::AttnDialect, tile::TileDialect, wave::WaveDialect, arith::ArithDialect,
                  math::MathDialect, scf::SCFDialect>();
}

void setOptions(ModuleOp module, StringRef target, bool deterministic) {
  mlir::Builder builder(module);
  module->setAttr(targetAttribute, builder.getStringAttr(target));
  module->setAttr(deterministicAttribute, builder.getBoolAttr(deterministic));
}

StringRef targetNameOf(ModuleOp module) {
  const auto name = module->getAttrOfType<mlir::StringAttr>(targetAttribute);
  return name ? name.getValue() : "";
}

bool isDeterministic(ModuleOp module) {
  const auto flag = module->getAttrOfType<mlir::BoolAttr>(deterministicAttribute);
  return !flag || flag.getValue();
}

void eraseDeadOps(Operation* root) {
  root->walk<mlir::WalkOrder::PostOrder, mlir::ReverseIterator>([&](Operation* op) {
    if (op != root && mlir::isOpTriviallyDead(op))
      op->erase();
  });
}

} // namespace samebits::inline ir
