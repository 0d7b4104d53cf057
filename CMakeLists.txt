cmake_minimum_required(VERSION 3.25)
project(samebits VERSION 0.1.0 LANGUAGES C CXX)

option(SAMEBITS_TESTS "Build the tests" ON)
option(SAMEBITS_SANITIZE "Build with ASan and UBSan, and add the libFuzzer programs; needs clang" OFF)

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(support)
add_subdirectory(frontend)
add_subdirectory(emulator)
add_subdirectory(codegen/audit)
add_subdirectory(runtime)
add_subdirectory(ir)
add_subdirectory(frontend/import)
add_subdirectory(codegen)
add_subdirectory(codegen/toolchain)
add_subdirectory(passes)
add_subdirectory(api)
add_subdirectory(tools)

# Temporary: the pipeline links once the emulator and the audit exist, and says so while the compiler does not.
if(NOT TARGET samebits_lower)
  file(CONFIGURE OUTPUT no_lower.cpp CONTENT [[
#include "api/lower.h"
namespace samebits {
LoweredProgram lower(const Graph&, const LowerOptions&) { fail(ErrorKind::Unavailable, "no compiler in this build"); }
std::vector<std::string> stageNames() { return {"attn"}; }
std::string printStage(const Graph& graph, const LowerOptions& options, std::string_view) { return lower(graph, options).sources[0]; }
}]])
  samebits_library(lower SOURCES ${PROJECT_BINARY_DIR}/no_lower.cpp PUBLIC samebits_frontend)
endif()
add_subdirectory(api/pipeline)
add_subdirectory(api/check)
add_subdirectory(fuzz)
if(TARGET samebits_emulator AND TARGET samebits_audit)
  add_subdirectory(tools/cli)
else()
  add_subdirectory(tools/cli EXCLUDE_FROM_ALL)
endif()

if(SAMEBITS_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench/emulated)
endif()
