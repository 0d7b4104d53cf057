// samebits._native: the C++ wrapper, for Python. Tensors arrive as DLPack capsules.

#include "samebits/samebits.hpp"

#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

namespace nb = nanobind;
using namespace nb::literals;

namespace {

void* pointerTo(uintptr_t address) {
  return reinterpret_cast<void*>(address); // NOLINT(performance-no-int-to-ptr): Python has only integers.
}

/// Lets other threads run Python while the library works.
class Unlocked {
public:
  Unlocked() : state(PyEval_SaveThread()) {}
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

  ~Unlocked() {
    try {
      PyEval_RestoreThread(state);
    } catch (...) {
      // Python is shutting down, and ends a daemon thread by unwinding it. Through C++ that would abort.
      for (;;)
        pause();
    }
  }

private:
  PyThreadState* state;
};

/// Runs Python's signal handlers, which only the main thread has. What one raises stays pending.
int handlerRaised(void*) {
  if (syscall(SYS_gettid) != getpid())
    return 0;
  const nb::gil_scoped_acquire locked;
  return PyErr_CheckSignals();
}

/// A Python number as a tensor of rank 0 in host memory.
struct Number {
  template <typename T> void set(nb::handle number, uint8_t code, const std::string& name) {
    T value{};
    if (!nb::try_cast(number, value))
      throw nb::value_error(("the type of '" + name + "' cannot hold " + nb::repr(number).c_str()).c_str());
    std::memcpy(&bits, &value, sizeof value);
    tensor = {.data = &bits, .device = {kDLCPU, 0}, .dtype = {code, 8 * sizeof value, 1}};
  }

  uint64_t bits = 0;
  DLTensor tensor{.device = {kDLCPU, 0}};
};

/// One direction of a program, and the names under which each call's values are bound.
struct Entry {
  samebits::Program program;
  bool backward;
  std::vector<std::string> tensors;
  /// A name and a type for each.
  std::vector<std::pair<std::string, std::string>> numbers;

  samebits_direction direction() const { return backward ? SAMEBITS_BACKWARD : SAMEBITS_FORWARD; }
};

/// One call's values, handed over once for both the sizes of its scratch and its launch.
class Call {
public:
  /// A capsule is only borrowed, so it still frees its tensor. None is an absent gradient.
  Call(const Entry& entry, const nb::list& capsules, const nb::list& values)
      : entry(entry), capsules(capsules), numbers(values.size()) {
    if (capsules.size() != entry.tensors.size() || numbers.size() != entry.numbers.size())
      throw nb::value_error("the graph has another count of inputs");
    bindings.reserve(entry.tensors.size() + numbers.size());
    for (size_t i = 0; i < entry.tensors.size(); ++i)
      if (const nb::object capsule = capsules[i]; !capsule.is_none())
        bindings.push_back({entry.tensors[i].c_str(), &open(capsule)});
    for (size_t i = 0; i < numbers.size(); ++i)
      bindNumber(i, values[i]);
    scratch = entry.program.scratchSizes(entry.direction(), bindings);
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  size_t workspaceBytes() const { return scratch.workspace_bytes; }
  size_t savedBytes() const { return scratch.saved_bytes; }

  void launch(uintptr_t workspace, uintptr_t saved, uintptr_t stream) {
    scratch.workspace = pointerTo(workspace);
    scratch.saved = pointerTo(saved);
    const Unlocked unlocked;
    entry.program.launch(entry.direction(), bindings, scratch, pointerTo(stream));
  }

private:
  static const DLTensor& open(nb::handle capsule) {
    const void* managed = PyCapsule_GetPointer(capsule.ptr(), "dltensor");
    if (!managed)
      throw nb::python_error();
    return static_cast<const DLManagedTensor*>(managed)->dl_tensor;
  }

  void bindNumber(size_t i, const nb::object& value) {
    const auto& [name, type] = entry.numbers[i];
    if (type == "f32")
      numbers[i].set<float>(value, kDLFloat, name);
    else if (type == "f64")
      numbers[i].set<double>(value, kDLFloat, name);
    else if (type == "i32")
      numbers[i].set<int32_t>(value, kDLInt, name);
    else if (type == "i64")
      numbers[i].set<int64_t>(value, kDLInt, name);
    else
      numbers[i].set<bool>(nb::bool_(value), kDLUInt, name);
    bindings.push_back({name.c_str(), &numbers[i].tensor});
  }

  const Entry& entry;
  nb::list capsules;
  std::vector<Number> numbers;
  samebits::Bindings bindings;
  samebits_scratch scratch{};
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
  module.def("compile", compile, "graph"_a, "backend"_a, "target"_a, "device"_a, "backward"_a, "fast"_a,
             "schedule_seed"_a, "compute_units"_a, nb::call_guard<Unlocked>());
  module.def("validate", [](const std::string& graph) { samebits::Graph::parse(graph); }, "graph"_a);
  // Programs are kept until the process ends, on purpose.
  nb::set_leak_warnings(false);
}
