// The part of the C API that only libsamebits has.

#include "api/library/boundary.h"
#include "api/library/graph.h"
#include "api/library/program.h"
#include "api/pipeline/compile.h"
#include "frontend/parse.h"
#include "runtime/device/emulated_device.h"
#include "runtime/launch/bundle.h"

namespace samebits {
namespace {

std::shared_ptr<const CompiledProgram> compileFor(const Graph& graph, const std::string& target,
                                                  const samebits_options& options) {
  return compile(graph, {.target = target, .backward = options.backward != 0, .fast = options.fast != 0})
      .compiled;
}

samebits_program compileProgram(const Graph& graph, const samebits_options& options) {
  if (options.backward)
    requireDifferentiable(graph);
  const BackendChoice choice = chooseBackend(options, orEmpty(options.target));
  return makeProgram(graph,
                     choice.backend == Backend::Eager ? nullptr : compileFor(graph, choice.target, options),
                     choice, options);
}

} // namespace

std::shared_ptr<Device> openEmulator(const std::string& target, const samebits_options& options) {
  return std::make_shared<EmulatedDevice>(
      target, EmulatorSettings{
                  .options = {.scheduleSeed = options.schedule_seed, .computeUnits = options.compute_units}});
}

void auditBundle(const CompiledProgram& compiled) {
  auditProgram(compiled);
}

} // namespace samebits

using namespace samebits;

samebits_status samebits_graph_parse(const char* text, const char* name, samebits_graph** graph) {
  return create(graph, [&] {
    notNull(text, "text");
    return samebits_graph{text, parseGraph(text, name ? name : "graph")};
  });
}

const char* samebits_graph_text(const samebits_graph* graph) {
  return graph ? graph->text.c_str() : "";
}

void samebits_graph_free(samebits_graph* graph) {
  delete graph;
}

samebits_status samebits_compile(const samebits_graph* graph, const samebits_options* options,
                                 samebits_program** program) {
  return create(program,
                [&] { return compileProgram(notNull(graph, "graph")->graph, readOptions(options)); });
}

samebits_status samebits_write_bundle(const samebits_graph* graph, const samebits_options* options,
                                      const char* folder) {
  return guarded([&] {
    const samebits_options known = readOptions(options);
    notNull(graph, "graph");
    writeBundle(notNull(folder, "folder"),
                {.graphText = graph->text,
                 .compiled = compileFor(graph->graph, chooseTarget(orEmpty(known.target)), known)});
  });
}
