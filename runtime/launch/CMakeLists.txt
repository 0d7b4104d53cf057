samebits_library(launch
  SOURCES bundle.cpp compiled_program.cpp error_codes.cpp executable.cpp fault_proof.cpp manifest.cpp staged_run.cpp
  PUBLIC samebits_device samebits_tensors
  PRIVATE nlohmann_json::nlohmann_json)
