# Compiler settings, and the function that declares one of the project's libraries.

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "samebits builds with clang. scripts/build installs it; see docs/install.md.")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# Eager and the emulator state each rounding themselves, so the host compiler must not fuse any.
add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers -ffp-contract=off
                    -ffunction-sections -fdata-sections)
# The build ID is part of the kernel cache's key.
add_link_options(-Wl,--gc-sections -Wl,--as-needed -Wl,--build-id)

if(SAMEBITS_SANITIZE)
  # LLVM may be built without RTTI, which rules out the vptr check.
  add_compile_options(-g1 -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

# samebits_library(NAME SOURCES a.cpp ... [PUBLIC lib ...] [PRIVATE lib ...]) declares samebits_NAME.
function(samebits_library name)
  cmake_parse_arguments(arg "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(samebits_${name} STATIC ${arg_SOURCES})
  target_include_directories(samebits_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(samebits_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()
