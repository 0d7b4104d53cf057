samebits_library(audit SOURCES audit.cpp masked_copies.cpp missing_waits.cpp repair.cpp
  PUBLIC samebits_support PRIVATE samebits_isa)
