#include "emulator/isa/object_file.h"

#include "support/error.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/BinaryFormat/MsgPackDocument.h>
#include <llvm/Object/ELF.h>

#include <cstring>

namespace samebits::emulator {
namespace {

using Elf = llvm::object::ELF64LEFile;
using llvm::msgpack::DocNode;

constexpr uint64_t maxImageBytes = 1 << 28;

[[noreturn]] void damaged(std::string_view cause) {
  fail(ErrorKind::BadInput, "the code object is damaged: {}", cause);
}

template <typename T> T take(llvm::Expected<T> value) {
  if (!value)
    damaged(llvm::toString(value.takeError()));
  return std::move(*value);
}

void requireElf(std::string_view bytes) {
  if (bytes.starts_with("__CLANG_OFFLOAD") || bytes.starts_with("CCOB"))
    fail(ErrorKind::BadInput, "this is an offload bundle, not a code object: take one out with "
                              "clang-offload-bundler --unbundle");
  if (!bytes.starts_with("\177ELF\2\1"))
    fail(ErrorKind::BadInput, "this is not a code object: it does not start as a 64-bit ELF file does");
}

std::string targetOf(const Elf::Elf_Ehdr& header) {
  if (header.e_machine != llvm::ELF::EM_AMDGPU)
    fail(ErrorKind::BadInput, "this ELF file is not for an AMD GPU (its machine is {})", +header.e_machine);
  if (header.e_type != llvm::ELF::ET_DYN)
    fail(ErrorKind::BadInput, "this AMD GPU object is not linked: link it with ld.lld -shared");
  // LLVM's own table ends the process on a number that it does not hold.
  static const std::map<uint32_t, std::string_view> names{
      {0x2c, "gfx900"},  {0x2f, "gfx906"},          {0x30, "gfx908"},        {0x3f, "gfx90a"},
      {0x4c, "gfx942"},  {0x4f, "gfx950"},          {0x51, "gfx9-generic"},  {0x5f, "gfx9-4-generic"},
      {0x33, "gfx1010"}, {0x36, "gfx1030"},         {0x37, "gfx1031"},       {0x38, "gfx1032"},
      {0x41, "gfx1100"}, {0x46, "gfx1101"},         {0x47, "gfx1102"},       {0x44, "gfx1103"},
      {0x43, "gfx1150"}, {0x4a, "gfx1151"},         {0x48, "gfx1200"},       {0x4e, "gfx1201"},
      {0x49, "gfx1250"}, {0x53, "gfx10-3-generic"}, {0x54, "gfx11-generic"}, {0x59, "gfx12-generic"}};
  const uint32_t machine = header.e_flags & llvm::ELF::EF_AMDGPU_MACH;
  const auto found = names.find(machine);
  if (found == names.end())
    fail(ErrorKind::BadInput, "the code object is for an unknown GPU (machine {:#x})", machine);
  return std::string(found->second);
}

std::string loadSegments(const Elf& elf) {
  std::string image;
  for (const Elf::Elf_Phdr& segment : take(elf.program_headers())) {
    if (segment.p_type != llvm::ELF::PT_LOAD)
      continue;
    const llvm::ArrayRef<uint8_t> contents = take(elf.getSegmentContents(segment));
    if (segment.p_vaddr > maxImageBytes || segment.p_memsz > maxImageBytes ||
        contents.size() > segment.p_memsz)
      damaged("a segment has an impossible size or address");
    image.resize(std::max<size_t>(image.size(), segment.p_vaddr + segment.p_memsz));
    std::copy(contents.begin(), contents.end(), image.begin() + segment.p_vaddr);
  }
  return image;
}

/// Whether every key of every map is a string. LLVM's document reader crashes on some other keys.
bool hasStringKeys(llvm::StringRef blob) {
  using llvm::msgpack::Type;
  struct Container {
    bool isMap;
    size_t left;
  };
  std::vector<Container> open{{false, 1}};
  llvm::msgpack::Reader reader(blob);
  for (llvm::msgpack::Object item; !open.empty() && take(reader.read(item));) {
    if (open.back().left-- % 2 == 0 && open.back().isMap && item.Kind != Type::String)
      return false;
    if (item.Kind == Type::Map || item.Kind == Type::Array)
      open.push_back({item.Kind == Type::Map, item.Length * (item.Kind == Type::Map ? 2 : 1)});
    while (!open.empty() && open.back().left == 0)
      open.pop_back();
  }
  return true;
}

DocNode field(DocNode map, llvm::StringRef key) {
  if (map.isEmpty() || !map.isMap())
    damaged("its metadata is not laid out as AMD's is");
  return map.getMap()[key];
}

uint32_t numberIn(DocNode map, llvm::StringRef key) {
  DocNode node = field(map, key);
  if (node.isEmpty())
    return 0;
  if (node.getKind() != llvm::msgpack::Type::UInt || node.getUInt() > maxImageBytes)
    damaged(fmt::format("{} in its metadata is not a size", key.str()));
  return node.getUInt();
}

std::string textIn(DocNode map, llvm::StringRef key) {
  DocNode node = field(map, key);
  return !node.isEmpty() && node.isString() ? node.getString().str() : "";
}

std::vector<DocNode> listIn(DocNode map, llvm::StringRef key) {
  DocNode node = field(map, key);
  if (node.isEmpty() || !node.isArray())
    return {};
  return {node.getArray().begin(), node.getArray().end()};
}

KernelInfo readKernelInfo(DocNode node) {
  KernelInfo kernel{.name = textIn(node, ".name"),
                    .kernargBytes = numberIn(node, ".kernarg_segment_size"),
                    .ldsBytes = numberIn(node, ".group_segment_fixed_size"),
                    .scratchBytes = numberIn(node, ".private_segment_fixed_size"),
                    .maxThreads = numberIn(node, ".max_flat_workgroup_size"),
                    .vectorRegisters = numberIn(node, ".vgpr_count"),
                    .accumulatorRegisters = numberIn(node, ".agpr_count"),
                    .scalarRegisters = numberIn(node, ".sgpr_count"),
                    .vectorSpills = numberIn(node, ".vgpr_spill_count"),
                    .scalarSpills = numberIn(node, ".sgpr_spill_count")};
  for (const DocNode& argument : listIn(node, ".args"))
    kernel.arguments.push_back({textIn(argument, ".name"), textIn(argument, ".value_kind"),
                                numberIn(argument, ".offset"), numberIn(argument, ".size")});
  return kernel;
}

class Reader {
public:
  explicit Reader(const Elf& elf) : elf(elf) {}

  ObjectFile read() {
    object.target = targetOf(elf.getHeader());
    object.image = loadSegments(elf);
    const auto sections = take(elf.sections());
    for (const Elf::Elf_Shdr& section : sections) {
      if (section.sh_type == llvm::ELF::SHT_SYMTAB || section.sh_type == llvm::ELF::SHT_DYNSYM)
        readSymbols(section);
      if (section.sh_type == llvm::ELF::SHT_PROGBITS && (section.sh_flags & llvm::ELF::SHF_EXECINSTR))
        readCode(section);
    }
    for (const Elf::Elf_Shdr& section : sections)
      if (section.sh_type == llvm::ELF::SHT_NOTE)
        readNotes(section);
    if (object.kernels.empty())
      fail(ErrorKind::BadInput, "the code object's metadata lists no kernel");
    return std::move(object);
  }

private:
  void readSymbols(const Elf::Elf_Shdr& section) {
    const llvm::StringRef names = take(elf.getStringTableForSymtab(section));
    for (const Elf::Elf_Sym& symbol : take(elf.symbols(&section))) {
      const std::string name = take(symbol.getName(names)).str();
      symbols[name] = symbol.st_value;
      if (symbol.getType() == llvm::ELF::STT_FUNC)
        object.functions[symbol.st_value] = name;
    }
  }

  void readCode(const Elf::Elf_Shdr& section) {
    if (!object.code.empty() && section.sh_addr <= object.code.back().address)
      damaged("its code sections overlap");
    std::vector<Instruction> code =
        decode(object.target, llvm::toStringRef(take(elf.getSectionContents(section))), section.sh_addr);
    if (object.code.empty())
      object.code = std::move(code);
    else
      object.code.insert(object.code.end(), code.begin(), code.end());
  }

  void readNotes(const Elf::Elf_Shdr& section) {
    std::vector<llvm::StringRef> blobs;
    std::ignore = take(elf.getSectionContents(section));
    llvm::Error error = llvm::Error::success();
    for (const Elf::Elf_Note& note : elf.notes(section, error))
      if (note.getType() == llvm::ELF::NT_AMDGPU_METADATA && note.getName() == "AMDGPU")
        blobs.push_back(note.getDescAsStringRef(4));
    if (error)
      damaged(llvm::toString(std::move(error)));
    for (const llvm::StringRef blob : blobs) {
      llvm::msgpack::Document metadata;
      if (!hasStringKeys(blob) || !metadata.readFromBlob(blob, false))
        damaged("its metadata is not MessagePack");
      for (const DocNode& kernel : listIn(metadata.getRoot(), "amdhsa.kernels"))
        addKernel(kernel);
    }
  }

  void addKernel(DocNode node) {
    const KernelInfo& kernel = object.kernels.emplace_back(readKernelInfo(node));
    const auto symbol = symbols.find(textIn(node, ".symbol"));
    if (symbol == symbols.end() || symbol->second > maxImageBytes ||
        symbol->second + sizeof(KernelDescriptor) > object.image.size())
      damaged(fmt::format("kernel {} has no descriptor", kernel.name));
    KernelEntry& entry = object.entries.emplace_back();
    std::memcpy(&entry.descriptor, &object.image[symbol->second], sizeof(KernelDescriptor));
    entry.address = symbol->second + entry.descriptor.entryOffset;
    if (!object.indexAt(entry.address))
      damaged(fmt::format("kernel {} does not start at an instruction", kernel.name));
    object.functions[entry.address] = kernel.name;
  }

  const Elf& elf;
  ObjectFile object;
  std::map<std::string, uint64_t> symbols;
};

} // namespace

ObjectFile readObjectFile(std::string_view bytes) {
  requireElf(bytes);
  const std::string aligned(bytes);
  return Reader(take(Elf::create(aligned))).read();
}

size_t elfImageSize(const void* image) {
  const char* bytes = static_cast<const char*>(image);
  requireElf({bytes, strnlen(bytes, 16)});
  llvm::ELF::Elf64_Ehdr header;
  std::memcpy(&header, bytes, sizeof header);
  size_t size = header.e_shoff + size_t{header.e_shnum} * header.e_shentsize;
  for (size_t i = 0; i < header.e_shnum; ++i) {
    llvm::ELF::Elf64_Shdr section;
    std::memcpy(&section, bytes + header.e_shoff + i * header.e_shentsize, sizeof section);
    if (section.sh_type != llvm::ELF::SHT_NOBITS)
      size = std::max<size_t>(size, section.sh_offset + section.sh_size);
  }
  return size;
}

std::optional<uint32_t> ObjectFile::indexAt(uint64_t address) const {
  const auto found = std::ranges::lower_bound(code, address, {}, &Instruction::address);
  if (found == code.end() || found->address != address)
    return std::nullopt;
  return found - code.begin();
}

std::string_view ObjectFile::functionAt(uint64_t address) const {
  const auto after = functions.upper_bound(address);
  return after == functions.begin() ? std::string_view() : std::prev(after)->second;
}

std::vector<uint32_t> ObjectFile::successors(uint32_t index) const {
  const Instruction& in = code[index];
  const bool isControl = in.unit == Unit::Control || in.unit == Unit::Invalid;
  std::vector<uint32_t> next;
  if (index + 1 < code.size() && (!isControl || (in.fallsThrough() && !in.isAny({"s_swappc", "s_call"}))))
    next.push_back(index + 1);
  if (const auto address = isControl ? in.branchTarget() : std::nullopt)
    if (const auto target = indexAt(*address))
      next.push_back(*target);
  return next;
}

} // namespace samebits::emulator
