# Included before project(). Unless the user has chosen a clang, builds with clang 22, and with lld and ccache
# where they are installed. A CXX that names no clang is ignored, as Python's build tools set it to g++.

# Whether the packages that docs/install.md lists are installed.
function(has_packages result)
  set(${result} FALSE PARENT_SCOPE)
  foreach(file bin/clang++-22 lib/llvm-22/bin/mlir-tblgen lib/llvm-22/include/mlir lib/llvm-22/include/llvm
               include/fmt include/nlohmann include/CLI include/dlpack include/xxhash.h include/zlib.h include/zstd.h)
    if(NOT EXISTS /usr/${file})
      return()
    endif()
  endforeach()
  set(${result} TRUE PARENT_SCOPE)
endfunction()

set(chose_clang FALSE)
if(DEFINED CMAKE_CXX_COMPILER OR "$ENV{CXX}" MATCHES clang)
  set(chose_clang TRUE)
endif()

# pip has nobody to install packages for it, so it fetches them where they are missing.
set(fetch OFF)
if(SKBUILD)
  has_packages(installed)
  if("$ENV{SAMEBITS_INSTALLER}" STREQUAL conda OR NOT (installed OR "$ENV{CXX}" MATCHES clang))
    set(fetch ON)
  endif()
endif()
option(SAMEBITS_CONDA_FORGE "Fetch the compiler and the libraries from conda-forge, and build for glibc 2.28" ${fetch})

if(SAMEBITS_CONDA_FORGE)
  include(cmake/CondaForge.cmake)
elseif(NOT chose_clang)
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
