samebits_test(frontend SOURCES graph_test.cpp tensor_test.cpp LIBRARIES samebits_eager)
