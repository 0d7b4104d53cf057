#include "emulator/memory/buffer.h"

#include "support/error.h"

#include <algorithm>
#include <cstring>
#include <ranges>

namespace samebits::emulator {
namespace {

/// Unused address space after each allocation, so that an overrun does not land in the next one.
constexpr size_t gapBytes = 1 << 20;
constexpr size_t maxFilledBytes = 1 << 30;
/// A NaN in every float type, and -1 as an integer.
constexpr int poisonByte = 0xff;

uintptr_t addressOf(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

void fillWithPoison(void* address, size_t bytes) {
  if (bytes <= maxFilledBytes)
    std::memset(address, poisonByte, bytes);
}

Buffer* allocationHolding(Memory::State& state, const void* address, size_t bytes) {
  for (const auto& buffer : state.buffers)
    if (buffer->storage.data() && buffer->holds(addressOf(address), bytes))
      return buffer.get();
  return nullptr;
}

} // namespace

Memory::Memory() : owned(std::make_unique<State>()) {}
Memory::~Memory() = default;

void* Memory::allocate(std::string name, size_t bytes, Initially initially) {
  if (bytes > SIZE_MAX / 2)
    fail(ErrorKind::Unavailable, "the emulator cannot allocate {} bytes for {}", bytes, name);
  Buffer buffer{.name = std::move(name), .bytes = bytes, .storage = Pages(bytes + gapBytes)};
  void* address = buffer.storage.data();
  buffer.address = addressOf(address);
  if (initially == Initially::Poisoned) {
    buffer.written = Pages(bytes + gapBytes);
    fillWithPoison(address, bytes);
  }
  const std::scoped_lock lock(owned->mutex);
  owned->buffers.push_back(std::make_shared<Buffer>(std::move(buffer)));
  return address;
}

void Memory::map(std::string name, const void* host, size_t bytes, Access access) {
  const std::scoped_lock lock(owned->mutex);
  owned->buffers.push_back(std::make_shared<Buffer>(Buffer{.name = std::move(name),
                                                           .address = addressOf(host),
                                                           .bytes = bytes,
                                                           .writable = access == Access::ReadWrite}));
}

void Memory::release(const void* address) {
  const std::scoped_lock lock(owned->mutex);
  auto newestFirst = std::views::reverse(owned->buffers);
  const auto found = std::ranges::find(newestFirst, addressOf(address), &Buffer::address);
  if (found == newestFirst.end())
    fail(ErrorKind::BadInput, "no emulator buffer starts at {}", address);
  owned->buffers.erase(std::prev(found.base()));
}

bool Memory::contains(const void* address, size_t bytes) const {
  const std::scoped_lock lock(owned->mutex);
  return std::ranges::any_of(owned->buffers,
                             [&](const auto& buffer) { return buffer->holds(addressOf(address), bytes); });
}

void Memory::markWritten(const void* address, size_t bytes) {
  const std::scoped_lock lock(owned->mutex);
  Buffer* buffer = allocationHolding(*owned, address, bytes);
  if (!buffer || !buffer->written.data())
    return;
  if (bytes == buffer->bytes)
    buffer->written = Pages();
  else
    std::memset(buffer->written.data() + (addressOf(address) - buffer->address), 0xff, bytes);
}

void Memory::poison(void* address, size_t bytes) {
  const std::scoped_lock lock(owned->mutex);
  Buffer* buffer = allocationHolding(*owned, address, bytes);
  if (!buffer)
    fail(ErrorKind::BadInput, "no emulator allocation holds {} bytes at {}", bytes, address);
  fillWithPoison(address, bytes);
  const size_t offset = addressOf(address) - buffer->address;
  if (buffer->written.data() && bytes != buffer->bytes) {
    std::memset(buffer->written.data() + offset, 0, bytes);
    return;
  }
  buffer->written = Pages(buffer->bytes + gapBytes);
  std::memset(buffer->written.data(), 0xff, offset);
  std::memset(buffer->written.data() + offset + bytes, 0xff, buffer->bytes - offset - bytes);
}

} // namespace samebits::emulator
