samebits_library(frontend
  SOURCES encoding.cpp expr_builder.cpp fields.cpp graph.cpp graph_scope.cpp json.cpp literal.cpp parse.cpp
          read_expr.cpp read_node.cpp syntax.cpp tokens.cpp
  PUBLIC samebits_support)
