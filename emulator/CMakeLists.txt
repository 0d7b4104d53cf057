# Decoding and the rules of the instruction set, which the audit shares.
samebits_library(isa
  SOURCES isa/chip.cpp isa/classify.cpp isa/decode.cpp isa/object_file.cpp isa/parse.cpp isa/registers.cpp
          isa/wait_states.cpp
  PUBLIC samebits_support
  PRIVATE samebits_llvm_headers LLVMAMDGPUDisassembler LLVMAMDGPUDesc LLVMAMDGPUInfo LLVMMCDisassembler
          LLVMObject LLVMBinaryFormat)

samebits_library(emulator
  SOURCES code_object.cpp run.cpp
          execute/control.cpp execute/dispatch.cpp execute/float_ops.cpp execute/integer_ops.cpp
          execute/lane_moves.cpp execute/lds_ops.cpp execute/memory_ops.cpp execute/mfma.cpp
          execute/mfma_rounding.cpp execute/operation.cpp execute/program.cpp execute/scalar_alu.cpp
          execute/transfer.cpp execute/vector_alu.cpp execute/vector_step.cpp execute/wave.cpp
          execute/wave_checks.cpp execute/workgroup.cpp
          memory/buffer.cpp memory/global_memory.cpp memory/lds.cpp memory/lds_banks.cpp memory/pages.cpp
          timing/compute_unit.cpp timing/machine.cpp timing/model.cpp timing/spread.cpp
  PUBLIC samebits_support
  PRIVATE samebits_isa)
# Loops over lanes ask to be vectorised with OpenMP's simd pragma; those that cannot be are still right.
target_compile_options(samebits_emulator PRIVATE -fopenmp-simd -fno-math-errno -fno-trapping-math
                       $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
