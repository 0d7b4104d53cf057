# Included before project(). Unless the user has chosen otherwise, builds with clang 22, lld and ccache where
# they are installed, which is several times quicker than g++ on MLIR's headers.

if(NOT DEFINED CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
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
