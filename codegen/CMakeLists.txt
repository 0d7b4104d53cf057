# Each file of prelude/ becomes an entry of the table in codegen/preludes.inc.
file(GLOB preludes CONFIGURE_DEPENDS prelude/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${preludes})
set(strings "")
foreach(file IN LISTS preludes)
  cmake_path(GET file STEM name)
  file(READ ${file} text)
  string(APPEND strings "{\"${name}\", R\"prelude(${text})prelude\"},\n")
endforeach()
file(CONFIGURE OUTPUT preludes.inc CONTENT "@strings@" @ONLY)

samebits_mlir_library(codegen SOURCES export_plan.cpp printer.cpp PUBLIC samebits_target)
