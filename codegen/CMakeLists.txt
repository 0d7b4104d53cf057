# Each file of prelude/ becomes a string of the same name in codegen/preludes.h.
file(GLOB preludes CONFIGURE_DEPENDS prelude/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${preludes})
set(strings "")
foreach(file IN LISTS preludes)
  cmake_path(GET file STEM name)
  file(READ ${file} text)
  string(APPEND strings "inline constexpr const char* ${name} = R\"prelude(${text})prelude\";\n")
endforeach()
file(CONFIGURE OUTPUT preludes.h CONTENT "#pragma once\nnamespace samebits::prelude {\n@strings@}\n" @ONLY)

samebits_library(target SOURCES target.cpp)
target_include_directories(samebits_target SYSTEM PRIVATE ${PROJECT_BINARY_DIR})

samebits_mlir_library(codegen SOURCES export_plan.cpp printer.cpp PUBLIC samebits_target)
