samebits_library(target SOURCES target.cpp)
