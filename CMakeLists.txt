cmake_minimum_required(VERSION 3.25)
project(samebits VERSION 0.1.0 LANGUAGES C CXX)

option(SAMEBITS_TESTS "Build the tests" ON)

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(support)
add_subdirectory(frontend)
add_subdirectory(emulator)
add_subdirectory(runtime)
add_subdirectory(ir)
add_subdirectory(codegen)
add_subdirectory(codegen/toolchain)
add_subdirectory(passes)
add_subdirectory(api)
add_subdirectory(tools)

if(SAMEBITS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
