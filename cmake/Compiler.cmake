# Included before project(). Unless the user has chosen a clang, builds with clang 22, and with lld and ccache
# where they are installed. A CXX that names no clang is ignored, as Python's build tools set it to g++.

if(NOT DEFINED CMAKE_CXX_COMPILER AND NOT "$ENV{CXX}" MATCHES clang)
  find_program(SAMEBITS_CLANG clang-22)
  find_program(SAMEBITS_CLANGXX clang++-22)
  find_program(SAMEBITS_LLD ld.lld-22)
  if(SAMEBITS_CLANG AND SAMEBITS_CLANGXX)
    set(CMAKE_C_COMPILER ${SAMEBITS_CLANG} CACHE FILEPATH "")
    set(CMAKE_CXX_COMPILER ${SAMEBITS_CLANGXX} CACHE FILEPATH "")
    if(SAMEBITS_LLD)
      foreach(kind EXE SHARED MODULE)
        set(CMAKE_${kind}_LINKER_FLAGS_INIT -fuse-ld=lld)
      endforeach()
    endif()
  endif()
endif()

find_program(SAMEBITS_CCACHE ccache)
if(SAMEBITS_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${SAMEBITS_CCACHE})
endif()
