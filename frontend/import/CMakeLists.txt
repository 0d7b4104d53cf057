samebits_mlir_library(import SOURCES import.cpp import_expr.cpp)
