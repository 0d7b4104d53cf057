#pragma once

#include "api/places.h"
#include "frontend/graph.h"

// NOLINTNEXTLINE(readability-identifier-naming): the C API names it.
struct samebits_graph {
  std::string text;
  samebits::Graph graph;
  samebits::Places places;
};
