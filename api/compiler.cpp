// The part of the C API that only libsamebits has.

#include "api/boundary.h"
#include "api/graph.h"
#include "api/program.h"
#include "driver/compile.h"
#include "frontend/parse.h"
#include "runtime/device/emulated_device.h"
#include "runtime/launch/bundle.h"

namespace samebits::inline api {
namespace {

std::shared_ptr<const CompiledProgram> compileFor(const Graph& graph, const std::string& target,
                                                  const samebits_options& options, bool runsHere) {
  return compile(graph, {.target = target,
                         .backward = options.backward != 0,
                         .fast = options.fast != 0,
                         .runsHere = runsHere})
      .compiled;
}

samebits_program compileProgram(const samebits_graph& source, const samebits_options& options) {
  if (options.backward)
    requireDifferentiable(source.graph);
  const BackendChoice choice = chooseBackend(options, orEmpty(options.target), Backend::Eager);
  std::shared_ptr<const CompiledProgram> compiled;
  if (choice.backend != Backend::Eager)
    Interrupter(options).run([&] { compiled = compileFor(source.graph, choice.target, options, true); });
  samebits_program program = makeProgram(source.graph, compiled, choice, options);
  program.places = source.places;
  return program;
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

} // namespace samebits::inline api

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
  return create(
      program, [&] { return compileProgram(*notNull(graph, "graph"), readOptions(options)); },
      placesOf(graph));
}

samebits_status samebits_write_bundle(const samebits_graph* graph, const samebits_options* options,
                                      const char* folder) {
  return guarded(
      [&] {
        const samebits_options known = readOptions(options);
        notNull(graph, "graph");
        notNull(folder, "folder");
        const std::string target = chooseTarget(orEmpty(known.target));
        Interrupter(known).run([&] {
          writeBundle(folder,
                      {.graphText = graph->text, .compiled = compileFor(graph->graph, target, known, false)});
        });
      },
      placesOf(graph));
}
