samebits_library(frontend SOURCES graph.cpp PUBLIC samebits_support)
