samebits_test(emulator
  SOURCES compiled_code_test.cpp fault_test.cpp instruction_test.cpp launch_test.cpp own_kernels_test.cpp
          timing_test.cpp
  LIBRARIES samebits_assemble samebits_isa samebits_driver)
add_dependencies(emulator_test samebits-worker)

# The loops for hosts without AVX2 have to give the same bits.
add_test(NAME emulator_portable COMMAND emulator_test --gtest_filter=*Compiled*clang*:Instruction*)
set_tests_properties(emulator_portable PROPERTIES ENVIRONMENT SAMEBITS_EMULATOR_PORTABLE=1)
