// Messages between samebits and its worker, over a socket. A message is a list of strings.
//
// Request: the source, then the compiler's options.
// Reply: the log, and the code object, which is empty if the compile failed.
#pragma once

#include <cerrno>
#include <cstdint>
#include <optional>
#include <string>
#include <sys/socket.h>
#include <vector>

namespace samebits::inline codegen {

using Message = std::vector<std::string>;

/// False if the peer has gone. Never raises SIGPIPE, which would end the host.
inline bool sendBytes(int socket, const void* data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = send(socket, static_cast<const char*>(data) + done, bytes - done, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR)
      return false;
    done += count > 0 ? count : 0;
  }
  return true;
}

/// How many bytes came before the stream ended.
inline size_t receiveBytes(int socket, void* data, size_t bytes) {
  size_t done = 0;
  while (done < bytes) {
    const ssize_t count = recv(socket, static_cast<char*>(data) + done, bytes - done, 0);
    if (count == 0 || (count < 0 && errno != EINTR))
      break;
    done += count > 0 ? count : 0;
  }
  return done;
}

inline std::string encode(const Message& message) {
  std::string bytes;
  const auto appendCount = [&](uint32_t count) {
    bytes.append(reinterpret_cast<const char*>(&count), sizeof count);
  };
  appendCount(message.size());
  for (const std::string& part : message) {
    appendCount(part.size());
    bytes += part;
  }
  return bytes;
}

/// `receive(data, bytes)` is like receiveBytes.
template <typename Receive> std::optional<Message> receiveMessage(const Receive& receive) {
  uint32_t count = 0;
  if (receive(&count, sizeof count) != sizeof count)
    return std::nullopt;
  Message message;
  while (message.size() < count) {
    uint32_t bytes = 0;
    if (receive(&bytes, sizeof bytes) != sizeof bytes ||
        receive(message.emplace_back(bytes, '\0').data(), bytes) != bytes)
      return std::nullopt;
  }
  return message;
}

} // namespace samebits::inline codegen
