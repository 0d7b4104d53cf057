set(sources native.cpp)

if(SAMEBITS_CONDA_FORGE)
  include(Portable.cmake)
else()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  find_package(nanobind CONFIG REQUIRED)
  nanobind_add_module(_native NB_SUPPRESS_WARNINGS ${sources})
  set(modules _native)
endif()

foreach(module IN LISTS modules)
  target_link_libraries(${module} PRIVATE libsamebits)
endforeach()
set_target_properties(${modules} PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/samebits INSTALL_RPATH "$ORIGIN/lib")

if(SKBUILD)
  install(TARGETS ${modules} DESTINATION .)
else()
  # Links make build/python a folder that the package can be imported from.
  file(GLOB parts CONFIGURE_DEPENDS samebits/*.py samebits/flash_attn samebits/torch samebits/transformers
       samebits/vllm)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/samebits)
  foreach(part IN LISTS parts ITEMS ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
    cmake_path(GET part FILENAME name)
    file(CREATE_LINK ${part} ${CMAKE_CURRENT_BINARY_DIR}/samebits/${name} SYMBOLIC)
  endforeach()
endif()
