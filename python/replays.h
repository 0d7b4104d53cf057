// A call that came to one launch comes to the same launch whenever only its tensors' addresses differ. So it
// can be run again without the Python that checked it, reshaped its tensors and chose its program.
#pragma once

#include "call.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <unordered_map>
#include <utility>

namespace samebits::python {

inline uintptr_t addressOf(const DLTensor& tensor) {
  return tensor.data ? reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset : 0;
}

/// What the framework's objects look like.
struct Framework {
  nb::tuple tensorTypes;
  nb::object dtypeType;
  nb::object toCapsule;
  nb::str requiresGrad{"requires_grad"};
  nb::str isNeg{"is_neg"};
  nb::str dataPtr{"data_ptr"};

  uintptr_t addressOf(nb::handle tensor) const { return nb::cast<uintptr_t>(tensor.attr(dataPtr)()); }
};

/// Splits a call's arguments into its tensors' addresses, and a key that says everything else.
class Description {
public:
  Description(const Framework& framework, nb::handle owner, nb::handle arguments, bool gradEnabled)
      : framework(framework), gradEnabled(gradEnabled) {
    key.reserve(512);
    tensors.reserve(8);
    addresses.reserve(8);
    write(owner.ptr());
    isComplete = add(arguments);
  }

  std::string key;
  std::vector<nb::handle> tensors;
  std::vector<uintptr_t> addresses;
  /// False if there is a tensor that needs the framework, or an object of an unknown type.
  bool isComplete = false;

  size_t placeOf(uintptr_t address) const {
    return std::ranges::find(addresses, address) - addresses.begin();
  }

private:
  template <typename T> void write(const T& value) { // NOLINT(bugprone-sizeof-expression): by identity.
    key.append(reinterpret_cast<const char*>(&value), sizeof(T));
  }

  void writeText(std::string_view text) {
    write(text.size());
    key.append(text);
  }

  bool add(nb::handle value) {
    PyObject* object = value.ptr();
    const PyTypeObject* type = Py_TYPE(object);
    write(type);
    if (value.is_none() || type == &PyBool_Type || value.type().is(framework.dtypeType)) {
      write(object);
    } else if (type == &PyLong_Type) {
      int overflows = 0;
      write(PyLong_AsLongLongAndOverflow(object, &overflows));
      return overflows == 0;
    } else if (type == &PyFloat_Type) {
      write(PyFloat_AsDouble(object));
    } else if (type == &PyUnicode_Type) {
      std::string_view text;
      if (!nb::try_cast(value, text))
        return false;
      writeText(text);
    } else if (PyTuple_Check(object)) {
      return addItems(nb::borrow<nb::tuple>(value));
    } else if (type == &PyList_Type) {
      return addItems(nb::borrow<nb::list>(value));
    } else if (type == &PyDict_Type) {
      const auto items = nb::borrow<nb::dict>(value);
      write(items.size());
      for (const auto [name, item] : items)
        if (!add(name) || !add(item))
          return false;
    } else {
      for (const nb::handle known : framework.tensorTypes)
        if (value.type().is(known))
          return addTensor(value);
      return false;
    }
    return true;
  }

  template <typename Items> bool addItems(const Items& items) {
    write(items.size());
    // The bound ends the walk of a list that holds itself.
    for (const nb::handle item : items)
      if (key.size() > longestKey || !add(item))
        return false;
    return true;
  }

  bool addTensor(nb::handle tensor) {
    if (gradEnabled && nb::cast<bool>(tensor.attr(framework.requiresGrad)))
      return false;
    const nb::object capsule =
        nb::steal(PyObject_CallFunctionObjArgs(framework.toCapsule.ptr(), tensor.ptr(), nullptr));
    // A sparse tensor, say.
    if (!capsule.is_valid()) {
      PyErr_Clear();
      return false;
    }
    const DLTensor& view = tensorIn(capsule);
    if (!view.strides && view.ndim > 0)
      return false;
    const uintptr_t address = addressOf(view);
    write(view.device);
    write(view.dtype);
    write(view.ndim);
    for (int axis = 0; axis < view.ndim; ++axis) {
      write(view.shape[axis]);
      write(view.strides[axis]);
    }
    write(address == 0);
    write(address % widestAccess);
    // Tensors are told apart by their addresses, so those that share one must do so each time.
    write(placeOf(address));
    if (tensors.empty() && view.device.device_type == kDLCPU)
      for (const char* name : {"SAMEBITS_BACKEND", "SAMEBITS_TARGET"}) {
        const char* choice = std::getenv(name); // NOLINT(concurrency-mt-unsafe): Python's lock is held.
        writeText(choice ? choice : "");
      }
    tensors.push_back(tensor);
    addresses.push_back(address);
    return !nb::cast<bool>(tensor.attr(framework.isNeg)());
  }

  static constexpr size_t longestKey = 8192;
  /// No plan asks more of a tensor's alignment.
  static constexpr size_t widestAccess = 64;
  const Framework& framework;
  bool gradEnabled;
};

/// A forward launch without its addresses.
class Replay {
public:
  /// `allocators` take the launch's first tensor, and make each output and then, if needed, the scratch.
  Replay(nb::handle owner, const Description& given, const Call& call, const nb::list& allocators,
         nb::object stream)
      : owner(nb::borrow(owner)), entryOwner(nb::find(call.entry)), entry(call.entry), numbers(call.numbers),
        sizes(call.scratch), allocators(allocators), stream(std::move(stream)) {
    const size_t count = entry.tensors.size(), outputs = allocators.size() - (hasScratch() ? 1 : 0);
    if (entry.backward || outputs >= count || call.bindings.size() != count + numbers.size())
      throw nb::value_error("only a forward launch with all its tensors can be replayed");
    for (size_t i = 0; i < count; ++i) {
      const DLTensor& tensor = *call.bindings[i].tensor;
      layouts.push_back({tensor,
                         {tensor.shape, tensor.shape + tensor.ndim},
                         {tensor.strides, tensor.strides + (tensor.strides ? tensor.ndim : 0)}});
      if (i < count - outputs)
        sources.push_back(given.placeOf(addressOf(tensor)));
    }
    // An input that is no argument was computed on the way. Without an address there is no telling.
    isWhole = std::ranges::all_of(
        sources, [&](size_t place) { return place < given.addresses.size() && given.addresses[place] != 0; });
  }

  bool isWhole = false;

  nb::list run(const Framework& framework, const Description& given) {
    const nb::handle first = given.tensors[sources.front()];
    nb::list outputs;
    std::vector<DLTensor> tensors;
    samebits::Bindings bindings;
    tensors.reserve(layouts.size() + numbers.size());
    bindings.reserve(tensors.capacity());
    const auto bind = [&](const std::string& name, DLTensor tensor, void* data) {
      tensor.data = data;
      tensor.byte_offset = 0;
      bindings.push_back({name.c_str(), &tensors.emplace_back(tensor)});
    };
    for (size_t i = 0; i < layouts.size(); ++i) {
      uintptr_t address = 0;
      if (i < sources.size()) {
        address = given.addresses[sources[i]];
      } else {
        const nb::object output = allocators[i - sources.size()](first);
        outputs.append(output);
        address = framework.addressOf(output);
      }
      bind(entry.tensors[i], layouts[i].tensor(), pointerTo(address));
    }
    for (size_t i = 0; i < numbers.size(); ++i)
      bind(entry.numbers[i].first, numbers[i].tensor, &numbers[i].bits);

    samebits_scratch scratch = sizes;
    const nb::object block = hasScratch() ? allocators[outputs.size()](first) : nb::object();
    if (hasScratch()) {
      const uintptr_t start = aligned(framework.addressOf(block));
      scratch.workspace = pointerTo(start);
      scratch.saved = pointerTo(aligned(start + scratch.workspace_bytes));
    }
    void* const queue = pointerTo(nb::cast<uintptr_t>(stream()));
    {
      const Unlocked unlocked;
      entry.program.launch(SAMEBITS_FORWARD, bindings, scratch, queue);
    }
    return outputs;
  }

private:
  struct Layout {
    DLTensor kind;
    std::vector<int64_t> shape;
    std::vector<int64_t> strides;

    DLTensor tensor() {
      DLTensor result = kind;
      result.shape = shape.data();
      result.strides = strides.empty() ? nullptr : strides.data();
      return result;
    }
  };

  static uintptr_t aligned(uintptr_t address) { return address + -address % SAMEBITS_SCRATCH_ALIGNMENT; }
  bool hasScratch() const { return sizes.workspace_bytes > 0 || sizes.saved_bytes > 0; }

  /// Kept, so that no other object gets the address that the key holds.
  nb::object owner;
  nb::object entryOwner;
  const Entry& entry;
  std::vector<Layout> layouts;
  /// For each input, a place among the arguments' tensors.
  std::vector<size_t> sources;
  std::vector<Number> numbers;
  samebits_scratch sizes;
  nb::list allocators;
  nb::object stream;
};

/// The recorded calls. `owner` counts by its identity, and `arguments` by their values.
class Replays {
public:
  Replays(nb::tuple tensorTypes, nb::object dtypeType, nb::object toCapsule)
      : framework{std::move(tensorTypes), std::move(dtypeType), std::move(toCapsule)} {}

  /// The launch's outputs; None for a new call; or False for one that cannot be replayed.
  nb::object replay(nb::handle owner, const nb::tuple& arguments, bool gradEnabled) const {
    const Description given(framework, owner, arguments, gradEnabled);
    if (!given.isComplete)
      return nb::bool_(false);
    const auto found = byKey.find(given.key);
    if (found == byKey.end())
      return nb::none();
    // Another thread may clear the table meanwhile.
    const std::shared_ptr<Replay> recorded = found->second;
    return recorded ? nb::object(recorded->run(framework, given)) : nb::bool_(false);
  }

  /// Notes a call that was not one launch. If its owner's address is used again, that only costs time.
  void refuse(nb::handle owner, const nb::tuple& arguments, bool gradEnabled) {
    if (const Description given(framework, owner, arguments, gradEnabled); given.isComplete)
      keep(given.key, nullptr);
  }

  /// The scratch that the last allocator makes has two alignments to spare.
  void record(nb::handle owner, const nb::tuple& arguments, bool gradEnabled, const Call& call,
              const nb::list& allocators, nb::object stream) {
    const Description given(framework, owner, arguments, gradEnabled);
    if (!given.isComplete)
      return;
    auto replay = std::make_shared<Replay>(owner, given, call, allocators, std::move(stream));
    keep(given.key, replay->isWhole ? replay : nullptr);
  }

  /// Freeing a replay may run Python, which must find the table in order.
  void clear() { std::exchange(byKey, {}); }

private:
  void keep(const std::string& key, const std::shared_ptr<Replay>& recorded) {
    if (byKey.size() >= mostReplays)
      clear();
    byKey.try_emplace(key, recorded);
  }

  /// A growing cache of keys and values adds one with each token.
  static constexpr size_t mostReplays = 2048;
  Framework framework;
  std::unordered_map<std::string, std::shared_ptr<Replay>> byKey;
};

} // namespace samebits::python
