// What a stage prints can be read back, and prints the same again.
// DEFINE: %{stage} =
// DEFINE: %{round_trip} = samebits compile %S/../../../examples/relative_bias.json --target gfx950 --grad \
// DEFINE:   --emit %{stage} | samebits-opt > %t && samebits-opt %t | diff %t -

// REDEFINE: %{stage} = order-reductions
// RUN: %{round_trip}
// REDEFINE: %{stage} = tile
// RUN: %{round_trip}
// REDEFINE: %{stage} = pipeline-sweeps
// RUN: %{round_trip}
