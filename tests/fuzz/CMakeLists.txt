samebits_test(fuzz SOURCES fuzz_test.cpp LIBRARIES samebits_fuzz samebits_fuzz_readers)
add_dependencies(fuzz_test samebits-worker)
