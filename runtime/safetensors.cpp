#include "runtime/safetensors.h"

#include "frontend/json.h"
#include "support/files.h"
#include "support/spelling.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <fstream>
#include <optional>

namespace samebits::inline runtime {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

/// In the order of DType.
constexpr auto typeNames = std::to_array<std::string_view>(
    {"BF16", "F16", "F32", "I32", "I64", "BOOL", "F64", "F8_E4M3", "F8_E5M2", "F8_E4M3FNUZ", "F8_E5M2FNUZ"});
constexpr uint64_t headerLimit = 16 << 20;
constexpr int64_t pipeLimit = int64_t{4} << 30;

/// Copies `count` bytes from `offset` in the file.
using ReadBytes = std::function<void(uint64_t offset, uint64_t count, void* target)>;

struct Entry {
  std::string name;
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
  int64_t begin = 0;
  int64_t end = 0;
};

[[noreturn]] void failOnTensor(const std::string& file, std::string_view name, std::string_view problem) {
  failAt({file}, "the tensor {} {}", quote(name), problem);
}

std::optional<std::vector<int64_t>> readCounts(const Json* list) {
  if (!list || list->kind != Json::Kind::Array)
    return std::nullopt;
  std::vector<int64_t> counts;
  for (const Json& item : list->items) {
    const char* const end = item.text.data() + item.text.size();
    const auto read = std::from_chars(item.text.data(), end, counts.emplace_back());
    if (item.kind != Json::Kind::Number || read.ec != std::errc() || read.ptr != end || counts.back() < 0)
      return std::nullopt;
  }
  return counts;
}

Entry readEntry(const std::string& file, const std::string& name, const Json& fields, int64_t dataBytes) {
  const Json* dtype = fields.find("dtype");
  const auto shape = readCounts(fields.find("shape"));
  const auto offsets = readCounts(fields.find("data_offsets"));
  if (!dtype || !shape || !offsets || offsets->size() != 2 || offsets->front() > offsets->back())
    failOnTensor(file, name,
                 "has a damaged header entry: it needs a dtype, a shape and two rising data_offsets");
  const auto* const type = std::ranges::find(typeNames, dtype->text);
  if (type == typeNames.end())
    failOnTensor(file, name,
                 fmt::format("has dtype {}; convert it to one of {}", quote(dtype->text), allTypeNames));
  Entry entry{name, static_cast<DType>(type - typeNames.begin()), *shape, offsets->front(), offsets->back()};
  double bytes = std::ranges::count(entry.shape, 0) > 0 ? 0 : bytesOf(entry.dtype);
  for (const int64_t extent : entry.shape)
    bytes *= static_cast<double>(extent);
  if (bytes != static_cast<double>(entry.end - entry.begin))
    failOnTensor(file, name,
                 fmt::format("has {} bytes, but {} {} takes {:.0f}", entry.end - entry.begin,
                             nameOf(entry.dtype), describeShape(entry.shape), bytes));
  if (entry.end > dataBytes)
    failOnTensor(
        file, name,
        fmt::format("ends at byte {} of the data, but the file is truncated at {}", entry.end, dataBytes));
  return entry;
}

/// Names the kind of file that users most often give by mistake.
std::string_view guessOtherFormat(std::string_view start) {
  if (start.starts_with("PK") || start.starts_with("\x80\x02"))
    return "; it looks like a torch.save or .npz file, so save it again with the safetensors package";
  if (start.starts_with("\x93NUMPY"))
    return "; it looks like a .npy file, so save it again with the safetensors package";
  return start.starts_with("version ") ? "; it looks like a Git LFS pointer" : "";
}

std::string readHeader(const std::string& file, uint64_t fileBytes, const ReadBytes& read) {
  std::array<char, 8> start{};
  if (fileBytes < start.size())
    failAt({file}, "not a safetensors file: it has only {} bytes", fileBytes);
  read(0, start.size(), start.data());
  const auto length = std::bit_cast<uint64_t>(start);
  if (length > fileBytes - start.size())
    failAt({file}, "not a safetensors file, or a truncated one: its header would take {} of its {} bytes{}",
           length, fileBytes, guessOtherFormat({start.data(), start.size()}));
  if (length > headerLimit)
    failAt({file}, "the safetensors header is over the limit of {} bytes", headerLimit);
  std::string header(length, ' ');
  read(start.size(), length, header.data());
  return header;
}

TensorMap readTensors(const std::string& file, uint64_t fileBytes, const ReadBytes& read) {
  const std::string text = readHeader(file, fileBytes, read);
  const Json header = parseJson(text, file + ": damaged safetensors header");
  if (header.kind != Json::Kind::Object)
    failAt({file}, "the safetensors header must be an object, not {}", header.describe());
  const uint64_t dataStart = 8 + text.size();
  std::vector<Entry> entries;
  for (size_t i = 0; i < header.keys.size(); ++i)
    if (header.keys[i].text != "__metadata__")
      entries.push_back(
          readEntry(file, header.keys[i].text, header.items[i], static_cast<int64_t>(fileBytes - dataStart)));
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  for (size_t i = 1; i < entries.size(); ++i)
    if (entries[i].begin < entries[i - 1].end)
      failOnTensor(file, entries[i].name, "overlaps the tensor " + quote(entries[i - 1].name));

  TensorMap tensors;
  for (const Entry& entry : entries) {
    const Tensor tensor(entry.dtype, entry.shape, fmt::format("{}: the tensor {}", file, quote(entry.name)));
    read(dataStart + entry.begin, tensor.byteCount(), tensor.data());
    if (entry.dtype == DType::Bool)
      for (std::byte& flag : std::span(tensor.data(), tensor.byteCount()))
        flag = static_cast<std::byte>(flag != std::byte{0});
    tensors.emplace(entry.name, tensor);
  }
  return tensors;
}

} // namespace

TensorMap parseSafetensors(std::string_view bytes, std::string_view fileName) {
  return readTensors(std::string(fileName), bytes.size(), [&](uint64_t offset, uint64_t count, void* target) {
    std::memcpy(target, bytes.data() + offset, count);
  });
}

TensorMap readSafetensors(const std::filesystem::path& path) {
  std::error_code notRegular;
  const uint64_t fileBytes = std::filesystem::file_size(path, notRegular);
  if (notRegular)
    return parseSafetensors(readFile(path, pipeLimit), path.string());
  std::ifstream stream(path, std::ios::binary);
  if (!stream)
    failAt({path.string()}, "cannot read: {}", std::generic_category().message(errno));
  return readTensors(path.string(), fileBytes, [&](uint64_t offset, uint64_t count, void* target) {
    stream.seekg(static_cast<std::streamoff>(offset));
    if (!stream.read(static_cast<char*>(target), static_cast<std::streamsize>(count)))
      failAt({path.string()}, "cannot read {} bytes at offset {}", count, offset);
  });
}

void writeSafetensors(const std::filesystem::path& path, const TensorMap& tensors) {
  // Wider types come first, which keeps every tensor aligned.
  std::vector<std::pair<std::string_view, Tensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::sort(ordered, {},
                    [](const auto& entry) { return std::pair(-bytesOf(entry.second.dtype()), entry.first); });
  std::string header = "{";
  std::vector<std::string_view> pieces(2);
  int64_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    header += fmt::format(R"({}{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})",
                          header.size() > 1 ? "," : "", toJsonString(name),
                          typeNames[static_cast<int>(tensor.dtype())], describeShape(tensor.shape()), offset,
                          offset + tensor.byteCount());
    pieces.emplace_back(reinterpret_cast<const char*>(tensor.data()), tensor.byteCount());
    offset += tensor.byteCount();
  }
  header += '}';
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  pieces[0] = {length.data(), length.size()};
  pieces[1] = header;
  writeFileWhole(path, pieces);
}

} // namespace samebits::inline runtime
