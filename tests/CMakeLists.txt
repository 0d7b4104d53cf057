find_package(GTest REQUIRED)
if(SAMEBITS_CONDA_FORGE)
  # GoogleTest is a shared library there, so the tests share its C++ library.
  target_link_libraries(GTest::gtest INTERFACE ${conda}/lib/libstdc++.so)
endif()

# samebits_test(NAME SOURCES a.cpp ... LIBRARIES lib ...) builds and registers NAME_test.
function(samebits_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  target_compile_definitions(${name}_test PRIVATE SAMEBITS_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # Tests spend their time in the libraries; their own code only has to build quickly.
  target_compile_options(${name}_test PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
