#include "passes/pipeline.h"

#include "ir/module.h"
#include "passes/graph/adjoint.h"
#include "passes/passes.h"

#include <mlir/Transforms/Passes.h>

namespace samebits {
namespace {

enum class Tidy {
  Nothing,
  Duplicates,
  /// Too slow for kernels, whose tiles unroll to thousands of ops.
  Canonicalize,
};

struct Stage {
  StringRef name;
  StringRef description;
  LogicalResult (*run)(ModuleOp);
  Tidy after = Tidy::Nothing;
};

LogicalResult leaveAsItIs(ModuleOp /*module*/) {
  return success();
}

constexpr std::array stages{
    Stage{"import", "Leave the graph as it was read", leaveAsItIs, Tidy::Canonicalize},
    Stage{"analyse-masks", "Derive a test of whole tiles from each mask", analyseMasks},
    Stage{"differentiate", "Append the backward pass", differentiate},
    Stage{"drop-gradient-paths", "Remove what only differentiation reads", dropGradientPaths},
    Stage{"fuse-maps", "Save passes over memory", fuseMaps, Tidy::Duplicates},
    Stage{"order-reductions", "Give each float sum an order, if deterministic", orderReductions},
    Stage{"split-distances", "Share the work of a linear bias among a lane's scores", splitDistances},
    Stage{"expand-math", "Write functions in terms of the hardware's", expandMath, Tidy::Canonicalize},
    Stage{"narrow-integers", "Fold and narrow integers by their ranges", narrowIntegers, Tidy::Canonicalize},
    Stage{"tile", "Make kernels over tiles, and a plan that launches them", tileGraph},
    Stage{"outline-kernels", "Separate the kernels from the plan", outlineKernels},
    Stage{"plan-memory", "Place intermediate tensors", planMemory, Tidy::Duplicates},
    Stage{"fold-blocks", "Find the block of all of a tile's columns at once", foldBlocks},
    Stage{"assign-layouts", "Lay tiles out in registers and shared memory", assignLayouts},
    Stage{"specialise-waves", "Leave copies to waves of their own, where they are asynchronous",
          specialiseWaves},
    Stage{"coalesce-rows", "Move a workgroup's own rows in whole cache lines", coalesceRows},
    Stage{"pipeline-sweeps", "Fetch tiles ahead, and place buffers and barriers", pipelineSweeps,
          Tidy::Duplicates},
    Stage{"lower-to-waves", "Replace tiles by what each lane holds", lowerToWaves, Tidy::Duplicates},
    Stage{"interleave", "Spread loads and vector work between matrix instructions", interleave},
    Stage{"verify-order", "Refuse a float sum whose order may vary, if deterministic", verifyOrder},
};

class StagePass : public mlir::PassWrapper<StagePass, mlir::OperationPass<ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(StagePass)

  explicit StagePass(const Stage& stage) : stage(stage) {}

  StringRef getArgument() const override { return stage.name; }
  StringRef getDescription() const override { return stage.description; }
  void getDependentDialects(mlir::DialectRegistry& registry) const override { registerDialects(registry); }

  void runOnOperation() override {
    if (failed(stage.run(getOperation())))
      signalPassFailure();
  }

private:
  const Stage& stage;
};

} // namespace

SmallVector<StringRef> pipelineStages() {
  return llvm::map_to_vector(stages, [](const Stage& stage) { return stage.name; });
}

void buildPipeline(mlir::OpPassManager& manager, bool backward, StringRef last) {
  for (const Stage& stage : stages) {
    if (backward || stage.run != differentiate)
      manager.addPass(std::make_unique<StagePass>(stage));
    if (stage.after == Tidy::Canonicalize)
      manager.addPass(mlir::createCanonicalizerPass());
    if (stage.after != Tidy::Nothing)
      manager.addPass(mlir::createCSEPass());
    if (stage.name == last)
      return;
  }
}

void registerPasses() {
  for (const Stage& stage : stages)
    mlir::registerPass([&stage] { return std::make_unique<StagePass>(stage); });
  mlir::registerPass([] { return mlir::createCanonicalizerPass(); });
  mlir::registerPass([] { return mlir::createCSEPass(); });
  for (const bool backward : {false, true})
    mlir::PassPipelineRegistration<>(
        backward ? "compile-with-backward" : "compile", "Run all stages",
        [=](mlir::OpPassManager& manager) { buildPipeline(manager, backward, stages.back().name); });
}

} // namespace samebits
