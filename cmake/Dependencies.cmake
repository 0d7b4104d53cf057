find_package(MLIR 22.1 CONFIG HINTS /usr/lib/llvm-22)
if(NOT MLIR_FOUND)
  message(FATAL_ERROR "samebits needs LLVM and MLIR 22.1 to build. scripts/build installs them, and "
                      "docs/install.md lists every package.")
endif()
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CLI11 REQUIRED)

# hiprtc and Triton bring LLVMs of their own, so ours is linked statically and hidden.
# Distributions point MLIR's static libraries at the shared LLVM: point them back.
foreach(library IN LISTS MLIR_EXPORTED_TARGETS)
  if(TARGET ${library})
    get_target_property(links ${library} INTERFACE_LINK_LIBRARIES)
    if(links)
      list(TRANSFORM links REPLACE "^LLVM$" "LLVMSupport")
      set_target_properties(${library} PROPERTIES INTERFACE_LINK_LIBRARIES "${links}")
    endif()
  endif()
endforeach()
set_property(TARGET MLIRRemarkStreamer APPEND PROPERTY INTERFACE_LINK_LIBRARIES LLVMRemarks)

add_library(samebits_llvm_headers INTERFACE)
target_include_directories(samebits_llvm_headers SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
