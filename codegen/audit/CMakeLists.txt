samebits_library(audit SOURCES audit.cpp PUBLIC samebits_support PRIVATE samebits_isa)
