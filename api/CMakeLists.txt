find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

add_library(samebits_c_api OBJECT boundary.cpp call.cpp host_launch.cpp overlap.cpp places.cpp program.cpp)
target_link_libraries(samebits_c_api PUBLIC samebits_launch samebits_eager)
target_include_directories(samebits_c_api PUBLIC ${PROJECT_SOURCE_DIR}/api/include)
target_include_directories(samebits_c_api SYSTEM PUBLIC ${DLPACK_INCLUDE_DIR})

# samebits_shared_library(NAME SOURCES a.cpp ... PRIVATE lib ...) makes libNAME.so, or samebits::NAME.
function(samebits_shared_library name)
  cmake_parse_arguments(arg "" "" "SOURCES;PRIVATE" ${ARGN})
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  add_library(lib${name} SHARED ${arg_SOURCES})
  target_link_libraries(lib${name} PRIVATE samebits_c_api ${arg_PRIVATE})
  target_include_directories(lib${name} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/api/include> $<INSTALL_INTERFACE:include>)
  # It is never unloaded: threads keep its buffers, and the GPU runtimes its modules.
  target_link_options(lib${name} PRIVATE -Wl,--version-script=${exports} -Wl,-z,nodelete)
  set_target_properties(lib${name} PROPERTIES OUTPUT_NAME ${name} EXPORT_NAME ${name} SOVERSION 1 LINK_DEPENDS ${exports})
endfunction()

samebits_shared_library(samebits SOURCES builder.cpp compiler.cpp PRIVATE samebits_driver nlohmann_json::nlohmann_json)
samebits_shared_library(samebits_runtime SOURCES runtime_only.cpp)
set_source_files_properties(boundary.cpp PROPERTIES COMPILE_DEFINITIONS SAMEBITS_VERSION="${PROJECT_VERSION}")
