// One launch from Python. Tensors arrive as DLPack capsules.
#pragma once

#include "samebits/samebits.hpp"

#include <nanobind/nanobind.h>

#include <unistd.h>

#include <cstring>

namespace samebits::python {

namespace nb = nanobind;

inline void* pointerTo(uintptr_t address) {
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

inline const DLTensor& tensorIn(nb::handle capsule) {
  const void* managed = PyCapsule_GetPointer(capsule.ptr(), "dltensor");
  if (!managed)
    throw nb::python_error();
  return static_cast<const DLManagedTensor*>(managed)->dl_tensor;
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
        bindings.push_back({entry.tensors[i].c_str(), &tensorIn(capsule)});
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
  friend class Replay;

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

} // namespace samebits::python
