add_executable(samebits-clang main.cpp)
target_compile_options(samebits-clang PRIVATE -O0 -fno-rtti)

# clang's and lld's own CMake files would link the shared LLVM. lld takes archives in any order.
file(GLOB archives ${conda}/lib/libclang[A-Z]*.a ${conda}/lib/liblld*.a ${conda}/lib/libLLVM*.a)
target_link_libraries(samebits-clang PRIVATE ${archives} LLVMSupport)
# Without relocations it is smaller, and starts sooner.
target_link_options(samebits-clang PRIVATE -no-pie)

# lld registers every target, which would double the program's size.
foreach(target IN LISTS LLVM_TARGETS_TO_BUILD)
  if(NOT target STREQUAL AMDGPU)
    foreach(part TargetInfo Target TargetMC AsmPrinter AsmParser)
      target_link_options(samebits-clang PRIVATE -Wl,--defsym=LLVMInitialize${target}${part}=skipTarget)
    endforeach()
  endif()
endforeach()
