#pragma once

#include <cstddef>

namespace samebits::inline codegen {

/// The functions that hiprtc and NVRTC have in common, under names that differ only in their prefix.
/// Each returns 0 on success.
struct RtcApi {
  struct OpaqueProgram;
  using Program = OpaqueProgram*;

  int (*createProgram)(Program*, const char* source, const char* name, int headerCount, const char** headers,
                       const char** headerNames);
  int (*compileProgram)(Program, int optionCount, const char** options);
  int (*getProgramLogSize)(Program, size_t*);
  int (*getProgramLog)(Program, char*);
  int (*getCodeSize)(Program, size_t*);
  int (*getCode)(Program, char*);
  int (*destroyProgram)(Program*);
};

} // namespace samebits::inline codegen
