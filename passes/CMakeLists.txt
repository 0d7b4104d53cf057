file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
samebits_mlir_library(passes SOURCES ${sources} PUBLIC samebits_target PRIVATE MLIRPass MLIRTransforms)
