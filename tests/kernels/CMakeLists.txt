samebits_library(kernel_harness SOURCES harness.cpp PUBLIC samebits_check GTest::gtest)
target_compile_options(samebits_kernel_harness PRIVATE -O0)
add_dependencies(samebits_kernel_harness samebits-worker)

# Compiling kernels takes most of the time, so tests that share programs share an executable.
samebits_test(kernels_causal SOURCES addressing_test.cpp causal_test.cpp non_finite_test.cpp planted_test.cpp
              LIBRARIES samebits_kernel_harness)
samebits_test(kernels_variants SOURCES masks_test.cpp tables_test.cpp variants_test.cpp
              LIBRARIES samebits_kernel_harness)
samebits_test(kernels_sequences SOURCES origins_test.cpp reported_test.cpp work_test.cpp
              LIBRARIES samebits_kernel_harness)
samebits_test(kernels_graphs SOURCES expression_test.cpp fusion_test.cpp graph_test.cpp linear_test.cpp
              reduce_test.cpp LIBRARIES samebits_kernel_harness)
samebits_test(kernels_models SOURCES dropout_test.cpp fp8_test.cpp key_lists_test.cpp wide_heads_test.cpp
              LIBRARIES samebits_kernel_harness)

# glibc then overwrites what is freed, so a pass that reads an erased op fails every time.
set_tests_properties(kernels_causal kernels_variants kernels_sequences kernels_graphs kernels_models PROPERTIES
                     ENVIRONMENT "GLIBC_TUNABLES=glibc.malloc.perturb=165:glibc.malloc.tcache_count=0;SAMEBITS_VERIFY_PASSES=1")
