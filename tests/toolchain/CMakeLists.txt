add_library(faulty_hiprtc MODULE faulty_hiprtc.cpp)

samebits_test(toolchain SOURCES toolchain_test.cpp LIBRARIES samebits_toolchain)
target_compile_definitions(toolchain_test PRIVATE FAULTY_HIPRTC="$<TARGET_FILE:faulty_hiprtc>")
add_dependencies(toolchain_test faulty_hiprtc)
