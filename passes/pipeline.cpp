#include "passes/pipeline.h"

#include "ir/module.h"
#include "passes/graph/adjoint.h"
#include "passes/passes.h"

#include <mlir/Transforms/Passes.h>

namespace samebits::passes {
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
    // While a mask is as it was written: expanded functions and narrowed integers have no interval rules.
    Stage{"analyse-masks", "Derive a test of whole tiles from each mask", analyseMasks},
    // Before differentiation, which then needs no rule for wide values.
    Stage{"split-values", "Make several attentions of one whose value is wide", splitValues},
    // Before any function is expanded, so that derivatives are those of the functions.
    Stage{"differentiate", "Append the backward pass", differentiate},
    // Before fusion, which would count them as readers.
    Stage{"drop-gradient-paths", "Remove what only differentiation reads", dropGradientPaths},
    // After differentiation, whose scatters it turns into maps; before those that remain get an order.
    Stage{"fuse-maps", "Save passes over memory", fuseMaps, Tidy::Duplicates},
    // On whole sums, before tiling takes them apart.
    Stage{"order-reductions", "Give each float sum an order, if deterministic", orderReductions},
    // Matches a product and a sum that expansion would fuse.
    Stage{"split-distances", "Share the work of a linear bias among a lane's scores", splitDistances},
    // After every pass that knows functions by name.
    Stage{"expand-math", "Write functions in terms of the hardware's", expandMath, Tidy::Canonicalize},
    // Last on graphs, since the others expect 64 bits, and expansion makes integers too.
    Stage{"narrow-integers", "Fold and narrow integers by their ranges", narrowIntegers, Tidy::Canonicalize},
    Stage{"tile", "Make kernels over tiles, and a plan that launches them", tileGraph},
    // Counts workgroups with the plan's values, which kernels can still read.
    Stage{"deal-work", "Give each item of work to a workgroup", dealWork},
    // Until here a kernel reads the values of the plan directly.
    Stage{"outline-kernels", "Separate the kernels from the plan", outlineKernels},
    // Lifetimes follow from the arguments of launches.
    Stage{"plan-memory", "Place intermediate tensors", planMemory, Tidy::Duplicates},
    // Needs the numbers of columns as a tile, and equal values merged.
    Stage{"fold-blocks", "Find the block of all of a tile's columns at once", foldBlocks},
    // The passes below need the sizes and swizzles of buffers.
    Stage{"assign-layouts", "Lay tiles out in registers and shared memory", assignLayouts},
    // Puts a barrier after a sweep, which must still be one op.
    Stage{"coalesce-rows", "Move a workgroup's own rows in whole cache lines", coalesceRows},
    // The last to see a stage as one op.
    Stage{"pipeline-sweeps", "Fetch tiles ahead, and place buffers and barriers", pipelineSweeps,
          Tidy::Duplicates},
    Stage{"lower-to-waves", "Replace tiles by what each lane holds", lowerToWaves, Tidy::Duplicates},
    // Sees every integer that the toolchain will.
    Stage{"hide-low-words", "Keep LLVM from miscompiling narrowed products", hideLowWords},
    // Counts instructions, which exist only now.
    Stage{"interleave", "Spread loads and vector work between matrix instructions", interleave},
    // Trusts none of the above.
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

} // namespace samebits::passes
