# Debian keeps both beside LLVM's other programs; conda-forge has FileCheck under libexec.
find_program(SAMEBITS_LIT lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
find_program(SAMEBITS_FILECHECK FileCheck HINTS ${LLVM_TOOLS_BINARY_DIR} ${LLVM_TOOLS_BINARY_DIR}/../libexec/llvm
             REQUIRED)
add_test(NAME lit
         COMMAND ${SAMEBITS_LIT} --succinct --verbose --no-progress-bar ${CMAKE_CURRENT_SOURCE_DIR}
                 -D programs=${CMAKE_RUNTIME_OUTPUT_DIRECTORY} -D filecheck=${SAMEBITS_FILECHECK}
                 -D scratch=${CMAKE_CURRENT_BINARY_DIR})
