# The interpreter, and what is built on it: made-up inputs and the comparison with the reference.
samebits_library(eager
  SOURCES array.cpp attention_backward.cpp attention_forward.cpp block_states.cpp compare.cpp eager.cpp evaluator.cpp lane_ops.cpp
          linear.cpp map.cpp matrix.cpp place.cpp reduce.cpp score_tile.cpp sequences.cpp weighting.cpp workers.cpp
          ../made_up.cpp ../noise.cpp
  PUBLIC samebits_tensors)
target_compile_options(samebits_eager PRIVATE -fno-math-errno -fno-trapping-math)
