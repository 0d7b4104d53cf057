samebits_mlir_library(lower SOURCES lower.cpp PUBLIC samebits_frontend
                      PRIVATE samebits_codegen samebits_import samebits_passes)
# From a graph to results: the cache, the compiler, the audit and a backend.
samebits_library(driver
  SOURCES audited_objects.cpp cache.cpp cache_key.cpp compile.cpp engine.cpp
  PUBLIC samebits_launch samebits_emulated_device samebits_eager samebits_toolchain samebits_audit samebits_lower)
