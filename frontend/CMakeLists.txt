samebits_library(frontend
  SOURCES encoding.cpp expr_builder.cpp expr_copy.cpp faults.cpp fields.cpp graph.cpp graph_scope.cpp json.cpp
          literal.cpp long_sums.cpp operands.cpp origins.cpp parse.cpp read_attention.cpp read_expr.cpp
          read_node.cpp read_weighting.cpp syntax.cpp tokens.cpp
  PUBLIC samebits_support
  PRIVATE nlohmann_json::nlohmann_json)
