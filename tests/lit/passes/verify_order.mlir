// Each planted fault is refused by name, at its place in the graph file.
// RUN: not samebits-opt %s --verify-order 2>&1 | FileCheck %s --implicit-check-not=error
// With --fast, all of them pass.
// RUN: sed 's/deterministic = true/deterministic = false/' %s | samebits-opt --verify-order

!t = !attn.tensor<[1, 1, 4, 8], f32>
module attributes {attn.deterministic = true} {
  attn.graph {
    %t = attn.input 0 : !t
    // CHECK: g.json:1:5: error: not deterministic: 'attn.scatter' leaves a float sum unordered
    %scattered = attn.scatter unordered over [4] { attn.yield } : !t loc("g.json":1:5)
    %exact = attn.scatter exact over [4] { attn.yield } : !t
    // CHECK: g.json:2:5: error: not deterministic: 'attn.attention_grad' leaves a float sum unordered
    %g:2 = attn.attention_grad [key owned, value unordered] %t, %t, %t, %t, %t scale 1.0
        : (!t, !t, !t, !t, !t) -> (!t, !t) loc("g.json":2:5)
  }

  tile.kernel @kernel waves 1 {
  ^entry(%address: i64, %length: i64, %split: i64):
    %x = arith.constant 1.0 : f32
    // CHECK: g.json:3:5: error: not deterministic: 'wave.atomic_add' is a float atomic
    wave.atomic_add %address, %x : (i64, f32) -> () loc("g.json":3:5)
    wave.atomic_add %address, %length : (i64, i64) -> ()

    // CHECK: g.json:4:5: error: not deterministic: 'arith.addf' lets the toolchain reassociate or contract
    %reassociated = arith.addf %x, %x fastmath<reassoc> : f32 loc("g.json":4:5)
    // CHECK: g.json:5:5: error: not deterministic: 'arith.mulf' lets the toolchain reassociate or contract
    %contracted = arith.mulf %x, %x fastmath<contract> : f32 loc("g.json":5:5)

    %zero = arith.constant 0 : i64
    %segment = arith.constant 2048 : i64
    // CHECK: g.json:6:5: error: not deterministic: 'scf.for' splits a float sum {{.*}} the batch or the device
    %varying = scf.for %i = %zero to %length step %split iter_args(%sum = %x) -> f32 : i64 {
      scf.yield %sum : f32
    } loc("g.json":6:5)
    %fixed = scf.for %i = %zero to %length step %segment iter_args(%sum = %x) -> f32 : i64 {
      scf.yield %sum : f32
    }
  }
}
