samebits_library(support SOURCES dtype.cpp error.cpp files.cpp spelling.cpp PUBLIC fmt::fmt Threads::Threads)
