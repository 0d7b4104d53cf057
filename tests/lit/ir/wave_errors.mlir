// RUN: %diagnose

%x = arith.constant 0 : i32
// expected-error @below {{needs one operand for each element}}
%v = wave.pack %x : (i32) -> vector<2xi32>

// -----

%v = builtin.unrealized_conversion_cast to vector<2xi32>
// expected-error @below {{names no element of its vector}}
%x = wave.extract %v {index = 2 : i32} : (vector<2xi32>) -> i32
