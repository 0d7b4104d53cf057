samebits_library(assemble SOURCES assemble.cpp PUBLIC samebits_support PRIVATE samebits_toolchain)
target_compile_definitions(samebits_assemble PRIVATE LLVM_TOOLS="${LLVM_TOOLS_BINARY_DIR}")

# The emulator and the audit for Python, as the tests and the benchmarks of other compilers' kernels use them.
add_library(samebits_emulated MODULE binding.cpp)
target_link_libraries(samebits_emulated PRIVATE samebits_assemble samebits_audit samebits_emulator
                      nlohmann_json::nlohmann_json)
target_compile_options(samebits_emulated PRIVATE -O1)
# Triton brings an LLVM of its own into the same process.
target_link_options(samebits_emulated PRIVATE -Wl,--exclude-libs,ALL)
