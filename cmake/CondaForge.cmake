# Included before project(). Unpacks conda-forge.lock into the build folder, and builds with nothing else, so that
# the result runs wherever glibc is 2.28 or later.

set(SAMEBITS_RATTLER_PYTHON ${Python_EXECUTABLE} CACHE FILEPATH "A Python that has py-rattler")
set(conda ${CMAKE_BINARY_DIR}/conda-forge)
set(lock ${CMAKE_CURRENT_LIST_DIR}/conda-forge.lock)

cmake_host_system_information(RESULT machine QUERY OS_NAME OS_PLATFORM)
if(NOT machine STREQUAL "Linux;x86_64")
  message(FATAL_ERROR "samebits builds on x86-64 Linux only")
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${lock})
file(SHA256 ${lock} lock_hash)
if(NOT EXISTS ${conda}/${lock_hash})
  message(STATUS "Fetching LLVM 22 and the libraries from conda-forge into ${conda}")
  execute_process(COMMAND ${SAMEBITS_RATTLER_PYTHON} ${CMAKE_SOURCE_DIR}/scripts/lib/conda_forge.py ${lock} ${conda}
                  COMMAND_ERROR_IS_FATAL ANY)
  # MLIR's CMake files refuse to load without its shared libraries, though we link none of them.
  foreach(name MLIR mlir_async_runtime mlir_c_runner_utils mlir_float16_utils mlir_runner_utils)
    file(TOUCH ${conda}/lib/lib${name}.so.22.1)
  endforeach()
  file(TOUCH ${conda}/${lock_hash})
endif()

set(CMAKE_C_COMPILER ${conda}/bin/clang-22 CACHE FILEPATH "")
set(CMAKE_CXX_COMPILER ${conda}/bin/clang++-22 CACHE FILEPATH "")
set(CMAKE_SYSROOT ${conda}/x86_64-conda-linux-gnu/sysroot)
set(CMAKE_PREFIX_PATH ${conda})
set(ZLIB_USE_STATIC_LIBS ON)
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld -pthread -static-libstdc++ -Wl,--exclude-libs,libstdc++.a")
endforeach()
