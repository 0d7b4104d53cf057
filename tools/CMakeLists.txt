add_executable(samebits-opt opt.cpp)
target_link_libraries(samebits-opt PRIVATE samebits_ir samebits_passes MLIROptLib)

if(SAMEBITS_CONDA_FORGE)
  add_subdirectory(clang)
endif()
