// samebits._native: the C++ wrapper, for Python.

#include "call.h"
#include "replays.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <sys/syscall.h>
#include <unistd.h>

using namespace samebits::python;
using namespace nb::literals;

namespace {

/// Runs Python's signal handlers, which only the main thread has. What one raises stays pending.
int handlerRaised(void*) {
  if (syscall(SYS_gettid) != getpid())
    return 0;
  const nb::gil_scoped_acquire locked;
  return PyErr_CheckSignals();
}

samebits::Program compile(const std::string& graph, const std::string& backend, const std::string& target,
                          int device, bool backward, bool fast, uint64_t scheduleSeed,
                          uint32_t computeUnits) {
  samebits::Options options;
  options.backend = backend.c_str();
  options.target = target.c_str();
  options.device = device;
  options.backward = backward;
  options.fast = fast;
  options.schedule_seed = scheduleSeed;
  options.compute_units = computeUnits;
  options.interrupt = handlerRaised;
  return samebits::Graph::parse(graph).compile(options);
}

void translate(const std::exception_ptr& exception, void*) {
  try {
    std::rethrow_exception(exception);
  } catch (const samebits::Failure& failure) {
    if (failure.status() != SAMEBITS_INTERRUPTED)
      PyErr_SetString(failure.status() == SAMEBITS_BAD_INPUT ? PyExc_ValueError : PyExc_RuntimeError,
                      failure.what());
  }
}

} // namespace

NB_MODULE(_native, module) { // NOLINT(performance-unnecessary-value-param): nanobind's signature.
  nb::register_exception_translator(translate);
  module.attr("version") = samebits_version();
  module.attr("numerics_version") = samebits_numerics_version();
  module.attr("scratch_alignment") = SAMEBITS_SCRATCH_ALIGNMENT;
  nb::class_<samebits::Program>(module, "Program")
      .def_prop_ro("backend", &samebits::Program::backend)
      .def_prop_ro("target", &samebits::Program::target)
      .def_prop_ro("toolchain", &samebits::Program::toolchain)
      .def(
          "wait", [](const samebits::Program& program, uintptr_t stream) { program.wait(pointerTo(stream)); },
          nb::call_guard<Unlocked>());
  nb::class_<Entry>(module, "Entry")
      .def(nb::init<samebits::Program, bool, decltype(Entry::tensors), decltype(Entry::numbers)>())
      .def_ro("program", &Entry::program);
  nb::class_<Call>(module, "Call")
      .def(nb::init<const Entry&, const nb::list&, const nb::list&>(), nb::keep_alive<1, 2>())
      .def_prop_ro("workspace_bytes", &Call::workspaceBytes)
      .def_prop_ro("saved_bytes", &Call::savedBytes)
      .def("launch", &Call::launch);
  nb::class_<Replays>(module, "Replays")
      .def(nb::init<nb::tuple, nb::object, nb::object>())
      .def("replay", &Replays::replay)
      .def("refuse", &Replays::refuse)
      .def("record", &Replays::record)
      .def("clear", &Replays::clear);
  module.def("compile", compile, "graph"_a, "backend"_a, "target"_a, "device"_a, "backward"_a, "fast"_a,
             "schedule_seed"_a, "compute_units"_a, nb::call_guard<Unlocked>());
  module.def("validate", [](const std::string& graph) { samebits::Graph::parse(graph); }, "graph"_a);
  // Programs are kept until the process ends, on purpose.
  nb::set_leak_warnings(false);
}
