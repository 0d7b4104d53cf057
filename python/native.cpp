// samebits._native: the C++ wrapper, for Python. Tensors arrive through DLPack.

#include "samebits/samebits.hpp"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

namespace nb = nanobind;
using namespace nb::literals;

namespace {

using Arrays = std::map<std::string, nb::ndarray<nb::ro>>;
/// An address and a length in bytes.
using Block = std::pair<uintptr_t, size_t>;

void* pointerTo(uintptr_t address) {
  return reinterpret_cast<void*>(address); // NOLINT(performance-no-int-to-ptr): Python has only integers.
}

samebits_direction directionOf(bool backward) {
  return backward ? SAMEBITS_BACKWARD : SAMEBITS_FORWARD;
}

/// Valid while the arrays are.
class BoundArrays {
public:
  explicit BoundArrays(const Arrays& arrays) {
    tensors.reserve(arrays.size());
    for (const auto& [name, array] : arrays) {
      tensors.push_back({.data = const_cast<void*>(array.data()),
                         .device = {static_cast<DLDeviceType>(array.device_type()), array.device_id()},
                         .ndim = static_cast<int>(array.ndim()),
                         .dtype = {array.dtype().code, array.dtype().bits, array.dtype().lanes},
                         .shape = const_cast<int64_t*>(array.shape_ptr()),
                         .strides = const_cast<int64_t*>(array.stride_ptr())});
      bindings.push_back({name.c_str(), &tensors.back()});
    }
  }

  samebits::Bindings bindings;

private:
  std::vector<DLTensor> tensors;
};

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
  return samebits::Graph::parse(graph).compile(options);
}

std::pair<size_t, size_t> scratchSizes(const samebits::Program& program, bool backward,
                                       const Arrays& arrays) {
  const samebits_scratch scratch = program.scratchSizes(directionOf(backward), BoundArrays(arrays).bindings);
  return {scratch.workspace_bytes, scratch.saved_bytes};
}

void launch(const samebits::Program& program, bool backward, const Arrays& arrays, Block workspace,
            Block saved, uintptr_t stream) {
  const nb::gil_scoped_release unlocked;
  program.launch(directionOf(backward), BoundArrays(arrays).bindings,
                 {pointerTo(workspace.first), workspace.second, pointerTo(saved.first), saved.second},
                 pointerTo(stream));
}

void translate(const std::exception_ptr& exception, void*) {
  try {
    std::rethrow_exception(exception);
  } catch (const samebits::Failure& failure) {
    PyErr_SetString(failure.status() == SAMEBITS_BAD_INPUT ? PyExc_ValueError : PyExc_RuntimeError,
                    failure.what());
  }
}

} // namespace

NB_MODULE(_native, module) { // NOLINT(performance-unnecessary-value-param): nanobind's signature.
  nb::register_exception_translator(translate);
  module.attr("version") = samebits_version();
  module.attr("numerics_version") = samebits_numerics_version();
  nb::class_<samebits::Program>(module, "Program")
      .def_prop_ro("backend", &samebits::Program::backend)
      .def_prop_ro("target", &samebits::Program::target)
      .def_prop_ro("toolchain", &samebits::Program::toolchain)
      .def("scratch_sizes", scratchSizes, "backward"_a, "tensors"_a)
      .def("launch", launch, "backward"_a, "tensors"_a, "workspace"_a, "saved"_a, "stream"_a);
  module.def("compile", compile, "graph"_a, "backend"_a, "target"_a, "device"_a, "backward"_a, "fast"_a,
             "schedule_seed"_a, "compute_units"_a, nb::call_guard<nb::gil_scoped_release>());
  module.def("validate", [](const std::string& graph) { samebits::Graph::parse(graph); }, "graph"_a);
  // Programs are kept until the process ends, on purpose.
  nb::set_leak_warnings(false);
}
