// RUN: %diagnose

// expected-error @below {{expected a literal, or a size such as s0}}
%t = attn.input 0 : !attn.tensor<[S], f32>

// -----

// expected-error @below {{keep must yield}}
%m = attn.mask {
  %q = attn.variable query_index : i64
  attn.yield %q : i64
}

// -----

%true = arith.constant true
// expected-error @below {{tile_test must yield}}
%m = attn.mask { attn.yield %true : i1 } tile_test { attn.yield %true : i1 }

// -----

!q = !attn.tensor<[1, 1, 1, 8], f32>
!k = !attn.tensor<[1, 1, 1, 8], bf16>
%q, %k = builtin.unrealized_conversion_cast to !q, !k
// expected-error @below {{needs one float type for query, key and value}}
%o:3 = attn.attention %q, %k, %k scale 1.0 : (!q, !k, !k) -> (!q, !q, !q)

// -----

!q = !attn.tensor<[1, 1, 8], f32>
%q, %k = builtin.unrealized_conversion_cast to !q, !q
// expected-error @below {{needs rank 3 for packed operands and rank 4 for the others}}
%o:3 = attn.attention %q, %k, %k scale 1.0 : (!q, !q, !q) -> (!q, !q, !q)

// -----

!q = !attn.tensor<[1, 1, 1, s0], f32>
%q, %k = builtin.unrealized_conversion_cast to !q, !q
// expected-error @below {{needs literal head sizes, equal for query and key}}
%o:3 = attn.attention %q, %k, %k scale 1.0 : (!q, !q, !q) -> (!q, !q, !q)

// -----

!q = !attn.tensor<[1, 1, 1, 8], f32>
%q, %k = builtin.unrealized_conversion_cast to !q, !q
// expected-error @below {{needs page_table and key_lengths together}}
%o:3 = attn.attention %q, %k, %k scale 1.0 page_table %k : (!q, !q, !q, !q) -> (!q, !q, !q)

// -----

!q = !attn.tensor<[1, 1, 1, 8], f32>
%q, %k = builtin.unrealized_conversion_cast to !q, !q
// expected-error @below {{score_mod must yield}}
%o:3 = attn.attention %q, %k, %k scale 1.0 score_mod { attn.yield } : (!q, !q, !q) -> (!q, !q, !q)

// -----

!t = !attn.tensor<[1, 1, 1, 8], f32>
%t = builtin.unrealized_conversion_cast to !t
// expected-error @below {{expected unordered, owned or exact}}
%g:1 = attn.attention_grad [query sorted] %t, %t, %t, %t, %t scale 1.0 : (!t, !t, !t, !t, !t) -> (!t)

// -----

!t = !attn.tensor<[1, 1, 1, 8], f32>
%t = builtin.unrealized_conversion_cast to !t
// expected-error @below {{needs one sum and one order for each result}}
%g:2 = attn.attention_grad [query owned] %t, %t, %t, %t, %t scale 1.0 : (!t, !t, !t, !t, !t) -> (!t, !t)

// -----

!t = !attn.tensor<[4, 4], i32>
%t = builtin.unrealized_conversion_cast to !t
// expected-error @below {{needs one float type for both operands}}
%y = attn.matmul %t, %t : (!t, !t) -> !t

// -----

%true = arith.constant true
// expected-error @below {{the region must yield}}
%m = attn.map { attn.yield %true : i1 } : !attn.tensor<[4], f32>

// -----

// expected-error @below {{has no owner for an element}}
%s = attn.scatter owned over [4] { attn.yield } : !attn.tensor<[4], f32>

// -----

%m = attn.map {
  // expected-error @below {{belongs in a mod}}
  %h = attn.variable head : i64
  %zero = arith.constant 0.0 : f32
  attn.yield %zero : f32
} : !attn.tensor<[4], f32>

// -----

%m = attn.mask {
  // expected-error @below {{head is i64}}
  %h = attn.variable head : f32
  %true = arith.constant true
  attn.yield %true : i1
}

// -----

%m = attn.mask {
  // expected-error @below {{a mask cannot read the score}}
  %s = attn.variable score : f32
  %true = arith.constant true
  attn.yield %true : i1
}

// -----

%m = attn.map {
  // expected-error @below {{names no axis of a map, a sum or a scatter}}
  %i = attn.index 1
  %zero = arith.constant 0.0 : f32
  attn.yield %zero : f32
} : !attn.tensor<[4], f32>

// -----

!t = !attn.tensor<[4], f32>
%t, %inside = builtin.unrealized_conversion_cast to !t, i1
// expected-error @below {{needs 1 indices}}
%x = attn.load %t[] if %inside : !t -> f32

// -----

!t = !attn.tensor<[], i32>
%t, %inside = builtin.unrealized_conversion_cast to !t, i1
// expected-error @below {{must give 'i64'}}
%x = attn.load %t[] if %inside : !t -> f32

// -----

// expected-error @below {{needs a domain of its result's axes and one more}}
%s = attn.reduce sum_in_order over [4] { attn.yield } : !attn.tensor<[4], f32>

// -----

%t = attn.input 0 : !attn.tensor<[6], f32>
// expected-error @below {{have an origin and steps for each axis}}
%v = attn.view %t [0, 3] : (!attn.tensor<[6], f32>) -> !attn.tensor<[2, 3], f32>
