#include "driver/lower.h"

#include "codegen/export_plan.h"
#include "codegen/printer.h"
#include "frontend/import/import.h"
#include "ir/module.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "runtime/device/device.h"
#include "support/interrupt.h"
#include "support/system.h"

#include <mlir/IR/Verifier.h>

namespace samebits::inline driver {
namespace {

/// Kernels with fewer ops than this compile sooner together than a toolchain starts.
constexpr int64_t opsPerSource = 1200;

SourceLocation placeOf(mlir::Location location) {
  auto place = location->findInstanceOf<mlir::FileLineColLoc>();
  if (!place)
    return {};
  return {place.getFilename().str(), static_cast<int>(place.getLine()), static_cast<int>(place.getColumn())};
}

/// A graph in MLIR, in a context of its own.
class Lowering {
public:
  Lowering(const Graph& graph, const LowerOptions& options, StringRef lastStage)
      : context(mlir::MLIRContext::Threading::DISABLED) {
    mlir::DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.loadAllAvailableDialects();
    context.printOpOnDiagnostic(false);
    owned = importGraph(graph, context);
    setOptions(*owned, options.target, options.deterministic, options.backward);

    std::optional<Error> firstError;
    const mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic& diagnostic) {
      if (!firstError && diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error)
        firstError = errorOf(diagnostic);
    });
    mlir::PassManager manager(&context);
    manager.enableVerifier(environmentValue("SAMEBITS_VERIFY_PASSES").has_value());
    passes::buildPipeline(manager, options.backward, lastStage);
    // No exception may pass through MLIR, so an interruption skips the remaining passes and rewrites.
    context.registerActionHandler([](llvm::function_ref<void()> run, const mlir::tracing::Action&) {
      if (!isInterrupted())
        run();
    });
    const bool passed = succeeded(manager.run(*owned));
    checkInterrupt();
    if (!passed || failed(mlir::verify(*owned)))
      throw Error(firstError.value_or(Error(ErrorKind::Internal, "a pass failed without saying why")));
  }

  ModuleOp module() const { return *owned; }

private:
  static Error errorOf(mlir::Diagnostic& diagnostic) {
    const std::string message = diagnostic.str();
    return {message.starts_with(passes::notDeterministic) ? ErrorKind::CheckFailed : ErrorKind::BadInput,
            placeOf(diagnostic.getLocation()), message};
  }

  mlir::MLIRContext context;
  mlir::OwningOpRef<ModuleOp> owned;
};

const Target& targetNamed(const std::string& name) {
  const Target* target = findTarget(name);
  if (!target)
    fail(ErrorKind::BadInput, "there is no code generator for the target '{}'", name);
  return *target;
}

void requireFewArguments(tile::KernelOp kernel) {
  if (const size_t count = kernel.getBody()->getNumArguments(); count > maxKernelArguments)
    failAt(placeOf(kernel.getLoc()),
           "this reads too many tensors at once: their addresses, strides and sizes make {} numbers, and a "
           "kernel takes {}; split it into several nodes",
           count, maxKernelArguments);
}

int64_t sizeOf(tile::KernelOp kernel) {
  int64_t ops = 0;
  kernel.walk([&](Operation*) { ++ops; });
  return ops;
}

} // namespace

LoweredProgram lower(const Graph& graph, const LowerOptions& options) {
  const Target& target = targetNamed(options.target);
  const Lowering lowering(graph, options, passes::pipelineStages().back());
  auto kernels = llvm::to_vector(lowering.module().getOps<tile::KernelOp>());
  llvm::for_each(kernels, requireFewArguments);
  llvm::sort(kernels, [](tile::KernelOp a, tile::KernelOp b) {
    return std::pair(-sizeOf(a), a.getSymName()) < std::pair(-sizeOf(b), b.getSymName());
  });

  LoweredProgram lowered;
  Program& program = lowered.program = {options.target, options.deterministic, options.backward};
  for (ArrayRef<tile::KernelOp> rest = kernels; !rest.empty();) {
    checkInterrupt();
    size_t count = 0;
    for (int64_t ops = 0; count < rest.size() && (options.asOneSource || ops < opsPerSource); ++count) {
      tile::KernelOp kernel = rest[count];
      ops += sizeOf(kernel);
      program.kernels.push_back({kernel.getSymName().str(), static_cast<int>(lowered.sources.size()),
                                 static_cast<int>(kernel.getWaves()) * target.waveSize,
                                 target.sizesSharedAtLaunch ? static_cast<int>(kernel.getSharedBytes()) : 0,
                                 target.startsKernelsEarly});
    }
    lowered.sources.push_back(printKernels(rest.take_front(count), target));
    rest = rest.drop_front(count);
  }
  const tile::PlanOp plan = *lowering.module().getOps<tile::PlanOp>().begin();
  program.forward = exportPlan(plan, /*backward=*/false, kernels);
  if (options.backward)
    program.backward = exportPlan(plan, /*backward=*/true, kernels);
  return lowered;
}

std::vector<std::string> stageNames() {
  const SmallVector<StringRef> stages = passes::pipelineStages();
  return {stages.begin(), stages.end()};
}

std::string printStage(const Graph& graph, const LowerOptions& options, std::string_view stage) {
  if (!llvm::is_contained(passes::pipelineStages(), StringRef(stage)))
    fail(ErrorKind::BadInput, "there is no stage '{}'", stage);
  targetNamed(options.target);
  std::string text;
  llvm::raw_string_ostream stream(text);
  Lowering(graph, options, stage).module().print(stream);
  return text + '\n';
}

} // namespace samebits::inline driver
