#include "ir/module.h"

#include "ir/attn.h"
#include "ir/tile.h"
#include "ir/wave.h"

#include <mlir/IR/Iterators.h>

namespace samebits::inline ir {

static constexpr StringRef targetAttribute = "attn.target";
static constexpr StringRef deterministicAttribute = "attn.deterministic";
static constexpr StringRef backwardAttribute = "attn.backward";

void registerDialects(mlir::DialectRegistry& registry) {
  registry.insert<attn::AttnDialect, tile::TileDialect, wave::WaveDialect, arith::ArithDialect,
                  math::MathDialect, scf::SCFDialect>();
}

void setOptions(ModuleOp module, StringRef target, bool deterministic, bool backward) {
  mlir::Builder builder(module);
  module->setAttr(targetAttribute, builder.getStringAttr(target));
  module->setAttr(deterministicAttribute, builder.getBoolAttr(deterministic));
  if (backward)
    module->setAttr(backwardAttribute, builder.getUnitAttr());
}

StringRef targetNameOf(ModuleOp module) {
  const auto name = module->getAttrOfType<mlir::StringAttr>(targetAttribute);
  return name ? name.getValue() : "";
}

bool isDeterministic(ModuleOp module) {
  const auto flag = module->getAttrOfType<mlir::BoolAttr>(deterministicAttribute);
  return !flag || flag.getValue();
}

bool hasBackward(ModuleOp module) {
  return module->hasAttr(backwardAttribute);
}

bool anyIn(Operation* root, function_ref<bool(Operation*)> test) {
  return root
      ->walk([&](Operation* op) {
        return test(op) ? mlir::WalkResult::interrupt() : mlir::WalkResult::advance();
      })
      .wasInterrupted();
}

void eraseDeadOps(Operation* root) {
  root->walk<mlir::WalkOrder::PostOrder, mlir::ReverseIterator>([&](Operation* op) {
    if (op != root && mlir::isOpTriviallyDead(op))
      op->erase();
  });
}

} // namespace samebits::inline ir
