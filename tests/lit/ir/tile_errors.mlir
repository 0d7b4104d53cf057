// RUN: %diagnose

tile.plan {
  %one = arith.constant 1 : i64
  // expected-error @below {{names no kernel}}
  tile.launch @missing %one()
}

// -----

tile.kernel @kernel waves 1 {
^entry(%address: i64):
}
tile.plan {
  %one = arith.constant 1 : i64
  // expected-error @below {{needs 1 arguments}}
  tile.launch @kernel %one()
}

// -----

%zero = arith.constant 0 : i32
// expected-error @below {{must give one row or one column of i32}}
%t = tile.iota %zero : !tile.registers<32, 32, i32>

// -----

%a = builtin.unrealized_conversion_cast to !tile.registers<32, 2, f32>
// expected-error @below {{name a column of its input for each of its own}}
%t = tile.pick %a [1, 2] : (!tile.registers<32, 2, f32>) -> !tile.registers<32, 2, f32>

// -----

!wide = !tile.registers<32, 64, f32>
!narrow = !tile.registers<32, 32, f32>
%a, %b = builtin.unrealized_conversion_cast to !wide, !narrow
// expected-error @below {{has inputs that do not broadcast to one shape}}
tile.map %a, %b : (!wide, !narrow) -> () {
^element(%x: f32, %y: f32):
  tile.yield
}

// -----

!wide = !tile.registers<32, 64, f32>
!narrow = !tile.registers<32, 32, f32>
%a = builtin.unrealized_conversion_cast to !wide
// expected-error @below {{must give the shape that its inputs broadcast to}}
%t = tile.map %a : (!wide) -> !narrow {
^element(%x: f32):
  tile.yield %x : f32
}

// -----

!t = !tile.registers<32, 32, f32>
%a = builtin.unrealized_conversion_cast to !t
// expected-error @below {{needs a region from the inputs' elements to the outputs'}}
%t = tile.map %a : (!t) -> !t {
^element(%x: i32):
  tile.yield %x : i32
}

// -----

!t = !tile.registers<32, 32, f32>
%a = builtin.unrealized_conversion_cast to !t
// expected-error @below {{must keep its rows}}
%t = tile.reduce sum within_lanes %a : (!t) -> !tile.registers<1, 2, f32>

// -----

!t = !tile.registers<32, 2, f32>
%a = builtin.unrealized_conversion_cast to !t
// expected-error @below {{across lanes takes no start and gives one column}}
%t = tile.reduce max across_lanes %a : (!t) -> !t

// -----

!t = !tile.registers<32, 32, f32>
!shared = !tile.shared<32, 32, bf16>
%a, %b = builtin.unrealized_conversion_cast to !t, !shared
// expected-error @below {{needs operands of one type and an f32 accumulator}}
%t = tile.matmul %a, %b, %a : (!t, !shared, !t) -> !t

// -----

!t = !tile.registers<32, 32, f32>
!shared = !tile.shared<32, 64, f32>
%a, %b = builtin.unrealized_conversion_cast to !t, !shared
// expected-error @below {{has operands whose shapes do not meet}}
%t = tile.matmul %a, %b, %a : (!t, !shared, !t) -> !t

// -----

%bits = arith.constant 1 : i64
// expected-error @below {{needs a step from an i32 and the carried values}}
tile.sweep %bits() : () -> () {
^step(%bit: i64):
  tile.yield
}

// -----

!t = !tile.registers<32, 32, f32>
!shared = !tile.shared<64, 128, f32>
%a, %b = builtin.unrealized_conversion_cast to !t, !shared
// expected-error @below {{has operands whose shapes do not meet}}
%t = tile.matmul %a, %b, %a {by_rows, by_wave, first_depth = 64 : i32} : (!t, !shared, !t) -> !t

// -----

!t = !tile.registers<64, 32, f32>
%a = builtin.unrealized_conversion_cast to !t
// expected-error @below {{must give the types of its inputs, once for each wave}}
%t:2 = tile.share %a : (!t) -> (!t, !tile.registers<64, 2, f32>)

// -----

!t = !tile.registers<32, 32, f32>
!shared = !tile.shared<64, 32, f32>
%a, %b, %first = builtin.unrealized_conversion_cast to !t, !shared, i32
// expected-error @below {{has operands whose shapes do not meet}}
%t = tile.matmul %a, %b, %a, %first : (!t, !shared, !t, i32) -> !t

// -----

!t = !tile.registers<32, 32, f32>
%a = builtin.unrealized_conversion_cast to !t
// expected-error @below {{must have the columns of its inputs}}
%t = tile.join %a, %a : (!t, !t) -> !t

// -----

!t = !tile.registers<32, 16, f32>
%a = builtin.unrealized_conversion_cast to !t
// expected-error @below {{takes whole blocks of 32 columns}}
%t = tile.join %a, %a : (!t, !t) -> !tile.registers<32, 32, f32>
