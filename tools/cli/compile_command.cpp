#include "codegen/toolchain/cubin.h"
#include "driver/lower.h"
#include "runtime/launch/bundle.h"
#include "support/targets.h"
#include "tools/cli/job.h"

namespace samebits::cli {
namespace {

std::string emitAssembly(const CompiledProgram& compiled) {
  std::string text;
  for (const std::string& object : compiled.objects)
    text += isAmdTarget(compiled.program.target) ? emulator::CodeObject::load(object).disassemble()
                                                 : disassembleCubin(object);
  return text;
}

std::string emit(const Graph& graph, const CompileOptions& options, const std::string& stage) {
  if (stage == "asm")
    return emitAssembly(*compileUnaudited(graph, options).compiled);
  const LowerOptions lowerOptions = lowerOptionsFor(graph, options);
  if (stage == "source") {
    std::string text;
    for (const std::string& source : lower(graph, lowerOptions).sources)
      text += source;
    return text;
  }
  const std::vector<std::string> stages = stageNames();
  if (stage == "mlir")
    return printStage(graph, lowerOptions, stages.front());
  if (std::ranges::count(stages, stage) > 0)
    return printStage(graph, lowerOptions, stage);
  std::string known = "mlir";
  for (const std::string& name : stages)
    known += ", " + name;
  fail(ErrorKind::BadInput, "--emit takes {}, source or asm, not {}", known, quote(stage));
}

} // namespace

int compileCommand(const Options& options) {
  if (options.out.empty() && options.emit.empty())
    fail(ErrorKind::BadInput, "compile needs -o DIR to write a bundle, or --emit to print a stage");
  Report report(options);
  const GraphSource source = loadSource(options.graph);
  const CompileOptions compileOptions{.target = chooseTarget(options.target),
                                      .backward = options.grad,
                                      .fast = options.fast,
                                      .toolchain = options.toolchain,
                                      .useCache = !options.noCache};
  report.set("target", compileOptions.target);
  if (!options.emit.empty()) {
    std::string text = emit(source.graph, compileOptions, options.emit);
    report.set("text", text);
    text.erase(text.find_last_not_of('\n') + 1);
    report.line("{}", text);
  }
  if (!options.out.empty()) {
    const Compilation compilation = compile(source.graph, compileOptions);
    const CompiledProgram& compiled = *compilation.compiled;
    writeBundle(options.out, {.graphText = source.text, .compiled = compilation.compiled});
    notify(fmt::format("wrote {}: target {}, {}", options.out, compileOptions.target,
                       reportCompilation(compilation, report)));
    std::vector<std::string> files(compiled.objects.size());
    for (size_t module = 0; module < compiled.objects.size(); ++module)
      files[module] = objectFileName(compiled, module);
    report.set("bundle", options.out);
    report.set("objects", files);
  }
  return report.finish();
}

} // namespace samebits::cli
