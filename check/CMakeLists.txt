samebits_library(check
  SOURCES attention_probe.cpp bits.cpp probe_graph.cpp probe_mods.cpp promises.cpp sequence.cpp
  PUBLIC samebits_driver)
