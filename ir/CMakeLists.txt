# Writes ir/<dialect>_<part>.{h,cpp}.inc from <dialect>.td, for each part and its mlir-tblgen generator.
set(generated "")
function(generate dialect)
  set(generator_dialect dialect)
  set(generator_ops op)
  set(generator_enums enum)
  set(generator_types typedef)
  set(generator_attributes attrdef)
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  foreach(part IN LISTS ARGN)
    foreach(half "h;decls" "cpp;defs")
      list(GET half 0 extension)
      list(GET half 1 kind)
      set(file ${CMAKE_CURRENT_BINARY_DIR}/${dialect}_${part}.${extension}.inc)
      add_custom_command(
        OUTPUT ${file}
        COMMAND mlir-tblgen --gen-${generator_${part}}-${kind} --write-if-changed ${includes}
                ${CMAKE_CURRENT_SOURCE_DIR}/${dialect}.td -o ${file}
        DEPENDS ${dialect}.td)
      list(APPEND generated ${file})
    endforeach()
  endforeach()
  set(generated ${generated} PARENT_SCOPE)
endfunction()

generate(attn dialect ops enums types)
generate(tile dialect ops enums types attributes)
generate(wave dialect ops)

samebits_library(ir
  SOURCES attn.cpp emitter.cpp layout.cpp module.cpp regions.cpp tile.cpp wave.cpp ${generated}
  PUBLIC samebits_support samebits_llvm_headers MLIRArithDialect MLIRMathDialect MLIRSCFDialect MLIRIR)
target_include_directories(samebits_ir SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
# Named by its include path, so that checkouts in different folders can share a compiler cache.
target_precompile_headers(samebits_ir PRIVATE <ir/pch.h>)
# The passes take milliseconds of a compilation, so they are built for a quick build instead.
target_compile_options(samebits_ir PRIVATE -O1)

# samebits_mlir_library() is samebits_library() for code that includes MLIR.
function(samebits_mlir_library name)
  samebits_library(${name} ${ARGN})
  target_link_libraries(samebits_${name} PRIVATE samebits_ir)
  target_compile_options(samebits_${name} PRIVATE -O1)
  target_precompile_headers(samebits_${name} REUSE_FROM samebits_ir)
endfunction()
