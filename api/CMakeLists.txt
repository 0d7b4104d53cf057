samebits_mlir_library(lower SOURCES lower.cpp PUBLIC samebits_frontend
                      PRIVATE samebits_codegen samebits_import samebits_passes)
