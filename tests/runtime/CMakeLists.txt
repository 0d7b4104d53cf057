samebits_test(runtime SOURCES launch_test.cpp overlap_test.cpp storage_test.cpp promises_test.cpp
  ${PROJECT_SOURCE_DIR}/api/overlap.cpp LIBRARIES samebits_check)

find_path(HIP_INCLUDE_DIR hip/hip_runtime_api.h
  HINTS $ENV{ROCM_PATH}/include /opt/rocm/include ${PROJECT_BINARY_DIR}/lib/samebits/hiprtc/usr/include
        $ENV{HOME}/.cache/samebits/hiprtc/usr/include)
find_path(CUDA_INCLUDE_DIR nvrtc.h HINTS $ENV{CUDA_HOME}/include /usr/local/cuda/include)

# Each vendor's part is a compile-time check, so building it is the test.
add_library(declarations OBJECT declarations.cpp)
target_include_directories(declarations PRIVATE ${PROJECT_SOURCE_DIR})
if(CUDA_INCLUDE_DIR)
  target_include_directories(declarations SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
endif()

if(NOT HIP_INCLUDE_DIR)
  message(WARNING "Without HIP's headers, the tests of the GPU path are left out")
  return()
endif()
target_include_directories(declarations SYSTEM PRIVATE ${HIP_INCLUDE_DIR})
target_compile_definitions(declarations PRIVATE __HIP_PLATFORM_AMD__)

# ROCM_PATH=build/stand-in makes any program use it.
add_library(stand_in_hip SHARED stand_in/devices.cpp stand_in/streams.cpp)
target_link_libraries(stand_in_hip PRIVATE samebits_emulator)
target_link_options(stand_in_hip PRIVATE -Wl,--exclude-libs,ALL)
target_include_directories(stand_in_hip PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(stand_in_hip SYSTEM PUBLIC ${HIP_INCLUDE_DIR})
target_compile_definitions(stand_in_hip PUBLIC __HIP_PLATFORM_AMD__)
set_target_properties(stand_in_hip PROPERTIES
  OUTPUT_NAME amdhip64 SOVERSION 6 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand-in/lib)

samebits_test(device SOURCES device_test.cpp LIBRARIES samebits_device stand_in_hip)
samebits_test(library SOURCES library_test.cpp guards_test.cpp LIBRARIES libsamebits stand_in_hip)

# The same declarations, and the stand-in's definitions, against ROCm 7's headers.
find_path(HIP7_INCLUDE_DIR hip/hip_runtime_api.h PATHS ${PROJECT_BINARY_DIR}/rocm7/usr/include NO_DEFAULT_PATH)
if(HIP7_INCLUDE_DIR)
  add_library(declarations_rocm7 OBJECT declarations.cpp stand_in/devices.cpp stand_in/streams.cpp)
  target_include_directories(declarations_rocm7 PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(declarations_rocm7 SYSTEM PRIVATE ${HIP7_INCLUDE_DIR})
  target_compile_definitions(declarations_rocm7 PRIVATE __HIP_PLATFORM_AMD__)
  target_compile_options(declarations_rocm7 PRIVATE -O0)
endif()

# The program in docs/library.md, as it is printed there.
set(manual ${PROJECT_SOURCE_DIR}/docs/library.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manual})
file(READ ${manual} text)
string(REGEX MATCH "```c\n([^`]*)```" text "${text}")
file(CONFIGURE OUTPUT manual.c CONTENT "@CMAKE_MATCH_1@" @ONLY)
add_executable(manual_program ${CMAKE_CURRENT_BINARY_DIR}/manual.c)
target_link_libraries(manual_program PRIVATE libsamebits stand_in_hip)
