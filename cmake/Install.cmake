# The installed tree can be moved, and needs only the C and C++ libraries, zlib and zstd: fmt travels with it.
# Built from conda-forge, it needs only glibc and libgcc, and brings a compiler for AMD's kernels.
include(CMakePackageConfigHelpers)

unset(links)
set(programs samebits samebits-worker)
if(SAMEBITS_CONDA_FORGE)
  list(APPEND programs samebits-clang)
  # Of what is linked into the programs and libraries.
  foreach(package clangdev cli11 dlpack fmt lld llvmdev mlir nlohmann_json xxhash zlib zstd)
    install(DIRECTORY ${conda}/licenses/${package} DESTINATION share/samebits/licenses)
  endforeach()
endif()
set(libraries libsamebits libsamebits_runtime)
# What scripts/build makes.
add_custom_target(product DEPENDS ${programs} ${libraries})
set_target_properties(${programs} ${libraries} PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/samebits")

install(TARGETS ${programs} DESTINATION bin)
install(PROGRAMS scripts/samebits-get-hiprtc DESTINATION bin)
# A wheel cannot hold links, and would hold a second copy.
if(SKBUILD)
  set(links NAMELINK_SKIP)
endif()
install(TARGETS ${libraries} EXPORT samebits LIBRARY DESTINATION lib ${links})
get_target_property(fmt_type fmt::fmt TYPE)
if(fmt_type STREQUAL "SHARED_LIBRARY")
  install(IMPORTED_RUNTIME_ARTIFACTS fmt::fmt LIBRARY DESTINATION lib/samebits)
endif()
install(DIRECTORY api/include/samebits DESTINATION include)
# For consumers that have no DLPack header of their own.
install(FILES ${DLPACK_INCLUDE_DIR}/dlpack/dlpack.h DESTINATION include/samebits)

install(EXPORT samebits FILE samebitsConfig.cmake NAMESPACE samebits:: DESTINATION lib/cmake/samebits)
write_basic_package_version_file(samebitsConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/samebitsConfigVersion.cmake DESTINATION lib/cmake/samebits)
