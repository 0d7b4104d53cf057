add_library(faulty_hiprtc MODULE faulty_hiprtc.cpp)
add_library(old_cuda_driver MODULE old_cuda_driver.cpp)
set_target_properties(old_cuda_driver PROPERTIES
  OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/old-cuda-driver)

samebits_test(toolchain SOURCES process_test.cpp toolchain_test.cpp LIBRARIES samebits_toolchain)
target_compile_definitions(toolchain_test PRIVATE FAULTY_HIPRTC="$<TARGET_FILE:faulty_hiprtc>")
add_dependencies(toolchain_test faulty_hiprtc)
