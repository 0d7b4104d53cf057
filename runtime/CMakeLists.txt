# Host tensors: their files, and binding them to a graph.
samebits_library(tensors SOURCES binding.cpp safetensors.cpp sequence_tables.cpp tensor.cpp PUBLIC samebits_frontend)
add_subdirectory(eager)
add_subdirectory(device)
add_subdirectory(launch)
