samebits_library(support SOURCES checksum.cpp dtype.cpp error.cpp files.cpp folder_lock.cpp fp8.cpp
  interrupt.cpp spelling.cpp system.cpp
  PUBLIC fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
