// Turns each dispatch into a kernel and a launch. Dispatches with the same code share one kernel.

#include "ir/module.h"
#include "ir/tile.h"
#include "passes/passes.h"

#include <mlir/Transforms/RegionUtils.h>

namespace samebits::passes {

/// Makes the plan's values that `code` reads into its arguments, and returns them.
static SmallVector<Value> isolate(Region& code) {
  llvm::SetVector<Value> captured;
  mlir::getUsedValuesDefinedAbove(code, captured);
  auto builder = mlir::OpBuilder::atBlockBegin(&code.front());
  SmallVector<Value> arguments;
  for (const Value value : captured) {
    if (auto constant = value.getDefiningOp<arith::ConstantOp>()) {
      mlir::replaceAllUsesInRegionWith(value, builder.clone(*constant)->getResult(0), code);
    } else {
      mlir::replaceAllUsesInRegionWith(value, code.addArgument(value.getType(), value.getLoc()), code);
      arguments.push_back(value);
    }
  }
  return arguments;
}

static SmallVector<int> tensorMapsAmong(ArrayRef<Value> arguments) {
  SmallVector<int> indices;
  for (auto [index, argument] : llvm::enumerate(arguments))
    if (argument.getDefiningOp<tile::TensorMapOp>())
      indices.push_back(static_cast<int>(index));
  return indices;
}

LogicalResult outlineKernels(ModuleOp module) {
  eraseDeadOps(module);
  SmallVector<tile::KernelOp> kernels;
  for (tile::PlanOp plan : module.getOps<tile::PlanOp>())
    for (tile::DispatchOp dispatch : llvm::make_early_inc_range(plan.getOps<tile::DispatchOp>())) {
      const SmallVector<Value> arguments = isolate(dispatch.getCode());
      auto* kernel = llvm::find_if(kernels, [&](tile::KernelOp other) {
        return other.getWaves() == dispatch.getWaves() &&
               mlir::OperationEquivalence::isRegionEquivalentTo(&other.getCode(), &dispatch.getCode(),
                                                                mlir::OperationEquivalence::IgnoreLocations);
      });
      if (kernel == kernels.end()) {
        mlir::OpBuilder builder(plan);
        const std::string name = (dispatch.getLabel() + "_" + llvm::Twine(kernels.size())).str();
        kernel = &kernels.emplace_back(
            tile::KernelOp::create(builder, dispatch.getLoc(), name, dispatch.getWaves()));
        kernel->setSharedBytes(dispatch.getSharedBytes());
        kernel->setPaired(dispatch.getPaired());
        if (const SmallVector<int> maps = tensorMapsAmong(arguments); !maps.empty())
          kernel->setTensorMaps(maps);
        kernel->getCode().takeBody(dispatch.getCode());
      }
      mlir::OpBuilder builder(dispatch);
      tile::LaunchOp::create(builder, dispatch.getLoc(), kernel->getSymName(), dispatch.getWorkgroups(),
                             arguments, dispatch.getBackward());
      dispatch.erase();
    }
  return success();
}

} // namespace samebits::passes
