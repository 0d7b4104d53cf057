# The emulator and the audit for Python, as the tests and the benchmarks of other compilers' kernels use them.
add_library(samebits_emulated MODULE binding.cpp)
target_link_libraries(samebits_emulated PRIVATE samebits_emulator samebits_audit)
# Triton brings an LLVM of its own into the same process.
target_link_options(samebits_emulated PRIVATE -Wl,--exclude-libs,ALL)
