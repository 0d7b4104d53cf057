// What a pass refuses. Each part is refused by the one pass that has work to do in it.
// RUN: %diagnose --differentiate --lower-to-waves

// expected-error @below {{there is no code generator for the target 'gfx1'}}
module attributes {attn.target = "gfx1"} {
}

// -----

!t = !attn.tensor<[1, 1, 4, 8], f32>
attn.graph {
  %t = attn.input 0 : !t
  attn.want_gradient 0 %t : !t
  // expected-error @below {{paged attention is forward only}}
  %o:3 = attn.attention %t, %t, %t scale 1.0 page_table %t key_lengths %t : (!t, !t, !t, !t, !t) -> (!t, !t, !t)
  attn.output 1 %o#0 : !t
}

// -----

module attributes {attn.target = "gfx942"} {
  tile.kernel @kernel waves 1 {
  ^entry(%bits: i64):
    // expected-error @below {{must be pipelined before it is lowered}}
    tile.sweep %bits() : () -> () {
    ^step(%bit: i32):
      tile.yield
    }
  }
}

// -----

module attributes {attn.target = "gfx942"} {
  tile.kernel @kernel waves 1 {
    %zero = arith.constant 0 : i32
    // expected-error @below {{needs a layout before it is lowered}}
    %rows = tile.iota %zero : !tile.registers<32, 1, i32>
    %any = tile.any %rows : !tile.registers<32, 1, i32>
    scf.if %any {
      wave.barrier : () -> ()
    }
  }
}
