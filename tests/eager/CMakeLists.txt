samebits_test(eager SOURCES attention_test.cpp dropout_test.cpp expression_test.cpp LIBRARIES samebits_eager)
