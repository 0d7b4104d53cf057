#include "api/call.h"

#include "api/boundary.h"
#include "api/overlap.h"
#include "support/spelling.h"

namespace samebits::inline api {
namespace {

constexpr std::string_view gradientPrefix = "grad_";
/// kDLBool, which DLPack has had since 0.8.
constexpr uint8_t boolCode = 6;

/// Memory that a launch touches.
struct Region {
  std::span<std::byte> footprint;
  const TensorView* view;
  const char* name;
  bool isWritten;
  bool isScratch = false;

  std::string describe() const { return isScratch ? name : quote(name); }
};

struct Views {
  std::vector<TensorView> byBinding;
  std::vector<PlanTensor> roles;
  std::vector<const TensorView*> tensors;
  std::vector<const TensorView*> gradients;
  std::vector<Region> regions;
  TensorView workspace;
  TensorView saved;
};

Views& threadViews() {
  thread_local Views views;
  return views;
}

DType fromDlpack(DLDataType type, const char* name) {
  if (type.code == kDLUInt && type.bits == 8)
    type.code = boolCode;
  for (const DType dtype : allTypes)
    if (const DLDataType known = toDlpack(dtype);
        known.code == type.code && known.bits == type.bits && type.lanes == 1)
      return dtype;
  fail(ErrorKind::BadInput, "'{}' has DLPack type code {} with {} bits and {} lanes, which is none of {}",
       name, type.code, type.bits, type.lanes, allTypeNames);
}

void convert(const DLTensor& tensor, const char* name, TensorView& view) {
  if (tensor.ndim < 0 || (tensor.ndim > 0 && !tensor.shape))
    fail(ErrorKind::BadInput, "'{}' has no shape", name);
  view.dtype = fromDlpack(tensor.dtype, name);
  view.data = tensor.data ? static_cast<std::byte*>(tensor.data) + tensor.byte_offset : nullptr;
  view.shape.assign(tensor.shape, tensor.shape + tensor.ndim);
  view.strides.resize(tensor.ndim);
  uint64_t contiguous = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (view.shape[axis] < 0)
      fail(ErrorKind::BadInput, "'{}' has a negative extent", name);
    view.strides[axis] = tensor.strides ? tensor.strides[axis] : static_cast<int64_t>(contiguous);
    contiguous *= view.shape[axis];
  }
}

bool isOnHost(DLDevice device) {
  return device.device_type == kDLCPU || device.device_type == kDLCUDAHost ||
         device.device_type == kDLROCMHost;
}

bool isOnDevice(const samebits_program& program, DLDevice device) {
  if (program.backend != Backend::Gpu)
    return isOnHost(device);
  // Frameworks that were ported from CUDA may call an AMD GPU by that name.
  const bool isGpu = device.device_type == kDLROCM || device.device_type == kDLCUDA;
  return device.device_type == kDLCUDAManaged || (isGpu && device.device_id == program.gpuIndex);
}

void addScratch(std::vector<Region>& regions, const char* name, std::span<std::byte> block, TensorView& view,
                bool isWritten) {
  if (block.empty())
    return;
  view.data = block.data();
  view.dtype = DType::Bool;
  view.shape.assign(1, std::ssize(block));
  view.strides.assign(1, 1);
  regions.push_back({footprintOf(view, name), &view, name, isWritten, true});
}

void requireApart(const Region& written, const Region& other) {
  const bool isSelf = &written == &other;
  const Overlap overlap = isSelf ? overlapWithin(*written.view) : overlapOf(*written.view, *other.view);
  if (overlap != Overlap::No)
    fail(ErrorKind::BadInput, "{} is written, and {} {}", written.describe(),
         overlap == Overlap::Yes ? "overlaps"
                                 : "its strides are too tangled to show that it does not overlap",
         isSelf ? fmt::format("itself: its shape is {} and its strides are {}",
                              describeShape(written.view->shape), describeShape(written.view->strides))
                : other.describe());
}

/// Only regions whose footprints meet need a closer look.
void requireApart(std::vector<Region>& regions) {
  std::ranges::sort(regions, {}, [](const Region& region) { return region.footprint.data(); });
  for (auto first = regions.begin(); first != regions.end(); ++first) {
    const std::byte* end = first->footprint.data() + first->footprint.size();
    for (auto second = first; second != regions.end() && second->footprint.data() < end; ++second)
      if (first->isWritten)
        requireApart(*first, *second);
      else if (second->isWritten)
        requireApart(*second, *first);
  }
}

} // namespace

DLDataType toDlpack(DType dtype) {
  const auto bits = static_cast<uint8_t>(8 * bytesOf(dtype));
  switch (dtype) {
  case DType::Bool: return {boolCode, bits, 1};
  case DType::BF16: return {kDLBfloat, bits, 1};
  // By number, since headers before DLPack 1.1 have no names for these.
  case DType::E4M3: return {10, bits, 1};
  case DType::E4M3Fnuz: return {11, bits, 1};
  case DType::E5M2: return {12, bits, 1};
  case DType::E5M2Fnuz: return {13, bits, 1};
  default: return {static_cast<uint8_t>(isFloat(dtype) ? kDLFloat : kDLInt), bits, 1};
  }
}

Call::Call(const samebits_program& program, const samebits_binding* bindings, size_t count)
    : program(program), bindings(count > 0 ? notNull(bindings, "bindings") : nullptr, count) {
  Views& views = threadViews();
  views.byBinding.resize(std::max(views.byBinding.size(), count));
  views.roles.resize(count);
  views.tensors.assign(program.graph.tensors.size(), nullptr);
  views.gradients.assign(program.graph.tensors.size(), nullptr);
  for (size_t i = 0; i < count; ++i) {
    const char* name = notNull(bindings[i].name, "name");
    const PlanTensor role = views.roles[i] = find(name);
    const TensorView*& slot = (role.isGradient ? views.gradients : views.tensors)[role.tensor];
    if (slot)
      fail(ErrorKind::BadInput, "'{}' is bound twice", name);
    convert(*notNull(bindings[i].tensor, name), name, views.byBinding[i]);
    // Older frameworks can hand fp8 over only as bytes.
    if (const DType declared = program.graph.tensors[role.tensor].dtype;
        isFp8(declared) && bindings[i].tensor->dtype.code == kDLUInt)
      views.byBinding[i].dtype = declared;
    slot = &views.byBinding[i];
  }
}

PlanTensor Call::find(std::string_view name) const {
  const Graph& graph = program.graph;
  const auto isPublic = [&](TensorId id) {
    return graph.tensors[id].isInput || std::ranges::count(graph.outputs, id) > 0;
  };
  if (const auto id = findTensor(graph, name); id && isPublic(*id))
    return {*id, false};
  if (name.starts_with(gradientPrefix))
    if (const auto id = findTensor(graph, name.substr(gradientPrefix.size())); id && isPublic(*id)) {
      if (graph.tensors[*id].isInput && !graph.tensors[*id].wantsGrad)
        fail(ErrorKind::BadInput, "there is no '{}', as the input lacks \"grad\": true", name);
      return {*id, true};
    }
  std::vector<std::string_view> known;
  for (TensorId id = 0; id < std::ssize(graph.tensors); ++id)
    if (isPublic(id))
      known.push_back(graph.tensors[id].name);
  fail(ErrorKind::BadInput, "{} has no input or output {}{}", graph.file, quote(name),
       suggestSpelling(name, known));
}

Operands Call::operands() const {
  return {threadViews().tensors, threadViews().gradients};
}

ViewMap Call::viewsByName() const {
  ViewMap views;
  for (size_t i = 0; i < bindings.size(); ++i)
    views.emplace(bindings[i].name, threadViews().byBinding[i]);
  return views;
}

void Call::requireUsable(Direction direction, const Scratch& scratch) const {
  Views& views = threadViews();
  const bool isForward = direction == Direction::Forward;
  views.regions.clear();
  for (size_t i = 0; i < bindings.size(); ++i) {
    const TensorView& view = views.byBinding[i];
    const char* name = bindings[i].name;
    if (view.elementCount() == 0)
      continue;
    if (program.graph.tensors[views.roles[i].tensor].onHost) {
      if (!isOnHost(bindings[i].tensor->device))
        fail(ErrorKind::BadInput, "'{}' must be in host memory, as it has \"host\": true", name);
    } else if (!isOnDevice(program, bindings[i].tensor->device))
      fail(ErrorKind::BadInput, "'{}' must be {}, as the backend is {}{}", name,
           program.backend == Backend::Gpu ? fmt::format("on GPU {}", program.gpuIndex) : "in host memory",
           nameOf(program.backend),
           program.whyNoGpu.empty() ? "" : ", for want of a GPU:\n" + program.whyNoGpu);
    if (!view.data || reinterpret_cast<uintptr_t>(view.data) % bytesOf(view.dtype) != 0)
      fail(ErrorKind::BadInput, "the data of '{}' is null, or not aligned to its elements", name);
    const auto [id, isGradient] = views.roles[i];
    const bool isInput = program.graph.tensors[id].isInput;
    if (!isForward || !isGradient)
      views.regions.push_back(
          {footprintOf(view, name), &view, name, isForward ? !isInput : isInput && isGradient});
  }
  addScratch(views.regions, "the workspace", scratch.workspace, views.workspace, true);
  addScratch(views.regions, "the saved block", scratch.saved, views.saved, isForward);
  requireApart(views.regions);
}

} // namespace samebits::inline api
