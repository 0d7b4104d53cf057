#include "check/sequence.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

namespace samebits::check {
namespace {

constexpr std::array<std::string_view, 6> inputNames{"query",       "key",      "value",
                                                     "key_indices", "grad_out", "grad_lse"};
constexpr std::array<std::string_view, 5> resultNames{"out", "lse", "grad_query", "grad_key", "grad_value"};

int64_t entry(const TensorMap& tensors, const char* name, int64_t index) {
  return static_cast<int64_t>(tensors.at(name).get(index));
}

TensorView select(const TensorView& whole, int64_t index) {
  TensorView view = narrow(whole, 0, index, 1);
  view.shape.erase(view.shape.begin());
  view.strides.erase(view.strides.begin());
  return view;
}

TensorView headsFirst(TensorView view) {
  std::swap(view.shape[0], view.shape[1]);
  std::swap(view.strides[0], view.strides[1]);
  return view;
}

/// Where a sequence lies in a dense or packed tensor.
TensorView locate(const TensorMap& tensors, std::string_view name, int64_t index) {
  const TensorView& whole = tensors.find(name)->second.view();
  const char* bounds = followsKeys(name) ? "cu_seqlens_kv" : "cu_seqlens_q";
  if (!tensors.contains(bounds))
    return select(whole, whole.shape[0] == 1 ? 0 : index);
  const int64_t first = entry(tensors, bounds, index);
  const int64_t count = entry(tensors, bounds, index + 1) - first;
  return name.ends_with("lse") ? narrow(whole, 1, first, count) : headsFirst(narrow(whole, 0, first, count));
}

/// Calls `visit` with the used slots of each of a sequence's pages, and the same keys in `keys`.
void forEachPage(const TensorMap& tensors, const Tensor& pool, int64_t index, const Tensor& keys,
                 void (*visit)(const TensorView& slots, const TensorView& keys)) {
  const int64_t pageSize = pool.shape()[1];
  const int64_t length = keys.shape()[1];
  const int64_t row = index * tensors.at("page_table").shape()[1];
  for (int64_t first = 0; first < length; first += pageSize) {
    const int64_t count = std::min(pageSize, length - first);
    const TensorView page = select(pool.view(), entry(tensors, "page_table", row + first / pageSize));
    visit(headsFirst(narrow(page, 0, 0, count)), narrow(keys.view(), 1, first, count));
  }
}

Tensor take(const TensorMap& tensors, std::string_view name, int64_t index) {
  if (!followsKeys(name) || !tensors.contains("page_table"))
    return copyOf(locate(tensors, name, index));
  const Tensor& pool = tensors.find(name)->second;
  Tensor keys(pool.dtype(), {pool.shape()[2], entry(tensors, "kv_lens", index), pool.shape()[3]});
  forEachPage(tensors, pool, index, keys, copyElements);
  return keys;
}

Tensor runningTotals(const std::vector<Sequence>& sequences, int64_t (Sequence::*length)() const) {
  Tensor bounds(DType::I32, {std::ssize(sequences) + 1});
  for (int64_t i = 0; i < std::ssize(sequences); ++i)
    bounds.set(i + 1, bounds.get(i) + static_cast<double>((sequences[i].*length)()));
  return bounds;
}

void addTables(TensorMap& tensors, const std::vector<Sequence>& sequences, Storage storage,
               int64_t pageSize) {
  const int64_t batch = std::ssize(sequences);
  const Tensor& place = tensors["place"] = Tensor(DType::I64, {batch, PlaceColumnCount});
  for (int64_t i = 0; i < batch; ++i)
    std::memcpy(select(place.view(), i).data, sequences[i].place.data(), sizeof sequences[i].place);
  if (storage == Storage::Packed) {
    tensors["cu_seqlens_q"] = runningTotals(sequences, &Sequence::queryCount);
    tensors["cu_seqlens_kv"] = runningTotals(sequences, &Sequence::keyCount);
  } else if (storage == Storage::Paged) {
    Tensor& table = tensors["page_table"] =
        Tensor(DType::I32, {batch, sequences[0].keyCount() / pageSize + 1});
    for (int64_t i = 0; i < table.elementCount(); ++i)
      table.set(i, static_cast<double>(table.elementCount() - 1 - i));
    Tensor& lengths = tensors["kv_lens"] = Tensor(DType::I32, {batch});
    for (int64_t i = 0; i < batch; ++i)
      lengths.set(i, static_cast<double>(sequences[i].keyCount()));
  }
}

void addPool(TensorMap& tensors, const std::vector<Sequence>& sequences, const std::string& name,
             int64_t pageSize) {
  const Tensor& first = sequences[0].inputs.at(name);
  const Tensor pool(first.dtype(),
                    {tensors.at("page_table").elementCount(), pageSize, first.shape()[0], first.shape()[2]});
  std::memset(pool.data(), 0xff, pool.byteCount());
  for (int64_t i = 0; i < std::ssize(sequences); ++i)
    forEachPage(tensors, pool, i, sequences[i].inputs.at(name),
                [](const TensorView& slots, const TensorView& keys) { copyElements(keys, slots); });
  tensors[name] = pool;
}

void addJoined(TensorMap& tensors, const std::vector<Sequence>& sequences, const std::string& name,
               bool packed) {
  const Tensor& first = sequences[0].inputs.at(name);
  std::vector<int64_t> shape = first.shape();
  if (packed) {
    shape[1] = entry(tensors, followsKeys(name) ? "cu_seqlens_kv" : "cu_seqlens_q", std::ssize(sequences));
    if (!name.ends_with("lse"))
      std::swap(shape[0], shape[1]);
  } else {
    shape.insert(shape.begin(), std::ssize(sequences));
  }
  tensors[name] = Tensor(first.dtype(), shape);
  for (int64_t i = 0; i < std::ssize(sequences); ++i)
    copyElements(sequences[i].inputs.at(name).view(), locate(tensors, name, i));
}

Sequence withoutKeyGradients(Sequence sequence) {
  std::erase_if(sequence.expected, [](const auto& result) { return followsKeys(result.first); });
  return sequence;
}

/// With `extra` positions on one side, of which `inFront` come first.
Sequence lengthened(const Sequence& sequence, bool keys, int64_t extra, int64_t inFront, double magnitude) {
  Sequence longer = sequence;
  for (const auto& [name, old] : sequence.inputs) {
    if (followsKeys(name) != keys || name == "sinks")
      continue;
    std::vector<int64_t> shape = old.shape();
    shape[1] += extra;
    longer.inputs[name] = filler(old.dtype(), shape, magnitude);
    copyElements(old.view(), narrow(longer.inputs[name].view(), 1, inFront, old.shape()[1]));
  }
  return longer;
}

/// If queries list their keys: moves those by `shift`, and has each list go on with `extra` more.
void relist(Sequence& sequence, int64_t extra, const std::function<int64_t(int64_t)>& added, int64_t shift) {
  const auto found = sequence.inputs.find("key_indices");
  if (found == sequence.inputs.end())
    return;
  const Tensor old = found->second;
  const int64_t width = old.shape()[2];
  Tensor& lists = found->second = Tensor(DType::I32, {old.shape()[0], old.shape()[1], width + extra});
  for (int64_t i = 0, count = lists.elementCount(); i < count; ++i) {
    const int64_t entry = i % (width + extra);
    const double key = entry < width ? old.get(i / (width + extra) * width + entry)
                                     : static_cast<double>(added(entry - width));
    lists.set(i, entry < width && key >= 0 ? key + static_cast<double>(shift) : key);
  }
}

} // namespace

bool followsKeys(std::string_view name) {
  return name.ends_with("key") || name.ends_with("value");
}

TensorView narrow(TensorView view, size_t axis, int64_t first, int64_t count) {
  view.shape[axis] = count;
  if (view.elementCount() > 0)
    view.data = static_cast<std::byte*>(view.data) + first * view.strides[axis] * bytesOf(view.dtype);
  return view;
}

Tensor copyOf(const TensorView& view) {
  Tensor copy(view.dtype, view.shape);
  copyElements(view, copy.view());
  return copy;
}

Tensor filler(DType dtype, std::vector<int64_t> shape, double magnitude) {
  Tensor tensor(dtype, std::move(shape));
  for (int64_t i = 0, count = tensor.elementCount(); i < count; ++i)
    tensor.set(i, magnitude * std::sin(static_cast<double>(i)));
  return tensor;
}

int64_t countSequences(const TensorMap& tensors) {
  const auto bounds = tensors.find("cu_seqlens_q");
  return bounds == tensors.end() ? tensors.at("query").shape()[0] : bounds->second.shape()[0] - 1;
}

Sequence takeSequence(const TensorMap& tensors, int64_t index) {
  Sequence sequence;
  for (const auto& [name, tensor] : tensors) {
    if (name == "sinks")
      sequence.inputs[name] = tensor;
    else if (std::ranges::count(inputNames, name) > 0)
      sequence.inputs[name] = take(tensors, name, index);
    else if (std::ranges::count(resultNames, name) > 0)
      sequence.expected[name] = take(tensors, name, index);
  }
  sequence.place[PlaceBatch] = index;
  sequence.place[PlaceQueryLength] = sequence.queryCount();
  sequence.place[PlaceKeyLength] = sequence.keyCount();
  return sequence;
}

TensorMap joinSequences(const std::vector<Sequence>& sequences, Storage storage, int64_t pageSize) {
  TensorMap tensors;
  addTables(tensors, sequences, storage, pageSize);
  for (const auto& [name, tensor] : sequences[0].inputs) {
    if (name == "sinks")
      tensors[name] = tensor;
    else if (storage == Storage::Paged && followsKeys(name))
      addPool(tensors, sequences, name, pageSize);
    else
      addJoined(tensors, sequences, name, storage == Storage::Packed);
  }
  return tensors;
}

Sequence withKeyHead(const Sequence& sequence, int64_t keyHead) {
  const int64_t group = sequence.inputs.at("query").shape()[0] / sequence.keyHeadCount();
  Sequence shard = sequence;
  for (TensorMap* tensors : {&shard.inputs, &shard.expected}) {
    for (auto& [name, tensor] : *tensors) {
      const int64_t heads = tensor.shape()[0] / sequence.keyHeadCount();
      tensor = copyOf(narrow(tensor.view(), 0, keyHead * heads, heads));
    }
  }
  shard.place[PlaceFirstHead] += keyHead * group;
  return shard;
}

Sequence withQueries(const Sequence& sequence, int64_t first, int64_t count) {
  Sequence chunk = withoutKeyGradients(sequence);
  for (TensorMap* tensors : {&chunk.inputs, &chunk.expected})
    for (auto& [name, tensor] : *tensors)
      if (!followsKeys(name) && name != "sinks")
        tensor = copyOf(narrow(tensor.view(), 1, first, count));
  chunk.place[PlaceFirstQuery] += first;
  return chunk;
}

Sequence withLaterQueries(const Sequence& sequence, int64_t extraQueries) {
  return lengthened(withoutKeyGradients(sequence), false, extraQueries, 0, 8);
}

Sequence withMaskedKeys(const Sequence& sequence, int64_t extraKeys, double magnitude) {
  Sequence longer = lengthened(withoutKeyGradients(sequence), true, extraKeys, 0, magnitude);
  relist(longer, extraKeys, [&](int64_t i) { return sequence.keyCount() + i; }, 0);
  return longer;
}

Sequence behindPadding(const Sequence& sequence, int64_t count, bool withQueries) {
  Sequence padded = lengthened(sequence, true, count, count, 8);
  padded.place[PlaceKeysInFront] = count;
  relist(padded, count, [](int64_t i) { return i; }, count);
  if (!withQueries || sequence.queryCount() != sequence.keyCount())
    return withoutKeyGradients(padded);
  padded.place[PlaceFirstQuery] = -count;
  return lengthened(padded, false, count, count, 8);
}

} // namespace samebits::check
