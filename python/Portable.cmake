# The modules of a wheel from conda-forge's headers. nanobind keeps to the stable ABI from Python 3.12 on, so 3.10 and
# 3.11 get one each, which Python prefers by its name. nanobind's own CMake function serves only one Python a build.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
execute_process(COMMAND ${Python_EXECUTABLE} -c "import nanobind; print(nanobind.__path__[0], end='')"
                OUTPUT_VARIABLE nanobind COMMAND_ERROR_IS_FATAL ANY)
file(GLOB nanobind_license ${nanobind}-*.dist-info/licenses/*)
if(Python_SOABI MATCHES "^cpython-[0-9]+t")
  message(FATAL_ERROR "samebits does not support free-threaded Python")
endif()

if(SKBUILD_SABI_COMPONENT)
  set(minors 10 11 12)
elseif(Python_VERSION_MINOR LESS 12)
  set(minors ${Python_VERSION_MINOR})
else()
  set(minors 12)
endif()

install(FILES ${nanobind_license} DESTINATION share/samebits/licenses/nanobind)
add_custom_target(_native)
foreach(minor IN LISTS minors)
  set(module _native_3${minor})
  add_library(${module} MODULE ${sources} ${nanobind}/src/nb_combined.cpp)
  target_include_directories(${module} SYSTEM PRIVATE
    ${conda}/include/python3.${minor} ${nanobind}/include ${nanobind}/ext/robin_map/include)
  target_compile_options(${module} PRIVATE -fno-strict-aliasing)
  set_target_properties(${module} PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .cpython-3${minor}-x86_64-linux-gnu.so)
  if(minor EQUAL 12)
    target_compile_definitions(${module} PRIVATE Py_LIMITED_API=0x030C0000)
    set_target_properties(${module} PROPERTIES SUFFIX .abi3.so)
  endif()
  add_dependencies(_native ${module})
  list(APPEND modules ${module})
endforeach()
