# From a graph to results: the cache, the compiler, the audit and a backend.
samebits_library(pipeline
  SOURCES audited_objects.cpp cache.cpp cache_key.cpp compile.cpp engine.cpp
  PUBLIC samebits_launch samebits_emulated_device samebits_eager samebits_toolchain samebits_audit samebits_lower)
