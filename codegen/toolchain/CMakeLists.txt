samebits_library(toolchain
  SOURCES cubin.cpp driver.cpp kernel_compiler.cpp process.cpp scratch_folder.cpp toolchain.cpp tried_toolchains.cpp workarounds.cpp
  PUBLIC samebits_support)
if(NOT SAMEBITS_CONDA_FORGE)
  set_source_files_properties(toolchain.cpp PROPERTIES
    COMPILE_DEFINITIONS SAMEBITS_LLVM_TOOLS="${LLVM_TOOLS_BINARY_DIR}")
endif()

# The worker needs only the C library, so that a toolchain can bring a C++ library, or a loader, of its own.
add_executable(samebits-worker supervisor.cpp worker_main.cpp)
target_include_directories(samebits-worker PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(samebits-worker PRIVATE -fno-sanitize=all)
target_link_options(samebits-worker PRIVATE -fno-sanitize=all -static-libstdc++ -static-libgcc
                    -Wl,--exclude-libs,ALL)
target_link_libraries(samebits-worker PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(samebits_toolchain samebits-worker)
