#ifndef SAMEBITS_IR_ATTN_TD
#define SAMEBITS_IR_ATTN_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Attn_Dialect : Dialect {
  let name = "attn";
  let cppNamespace = "::samebits::attn";
  let summary = "Attention graphs over whole tensors";
  let description = [{
    Tensors are values. Mods and maps are regions of straight-line `arith` and `math` on f32, f64, i64
    and i1, which take their inputs from the leaf ops at the end of this file and so have no arguments.
    Nothing here depends on a target.
  }];
  let useDefaultTypePrinterParser = 1;
}

def Attn_Tensor : TypeDef<Attn_Dialect, "Tensor"> {
  let mnemonic = "tensor";
  let summary = "a tensor with literal and named extents";
  let description = [{ `!attn.tensor<[s0, 8], bf16>`: `sN`, stored as ~N, is the graph's size N. }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$dims, "::mlir::Type":$elementType);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    int getRank() const { return static_cast<int>(getDims().size()); }
    /// This type with one more axis at the end.
    TensorType withAxis(int64_t dim) const;
    /// This type with another last extent.
    TensorType withWidth(int64_t dim) const;
  }];
}

def Attn_Mask : TypeDef<Attn_Dialect, "Mask"> {
  let mnemonic = "mask";
  let summary = "a mask";
}

def Attn_Weighting : TypeDef<Attn_Dialect, "Weighting"> {
  let mnemonic = "weighting";
  let summary = "what happens to weights after the softmax";
}

def Attn_Real : AnyTypeOf<[F32, F64]>;
def Attn_Scalar : AnyTypeOf<[F32, F64, I64, I1]>;

def Attn_Variable : I32EnumAttr<"Variable", "what a mod may name", [
  I32EnumAttrCase<"Score", 0, "score">,
  I32EnumAttrCase<"Batch", 1, "batch">,
  I32EnumAttrCase<"Head", 2, "head">,
  I32EnumAttrCase<"QueryIndex", 3, "query_index">,
  I32EnumAttrCase<"KeyIndex", 4, "key_index">,
  I32EnumAttrCase<"QueryLength", 5, "query_length">,
  I32EnumAttrCase<"KeyLength", 6, "key_length">,
  I32EnumAttrCase<"ScoreGradient", 7, "score_gradient">,
  I32EnumAttrCase<"FirstQuery", 8, "first_query">,
  I32EnumAttrCase<"LastQuery", 9, "last_query">,
  I32EnumAttrCase<"FirstKey", 10, "first_key">,
  I32EnumAttrCase<"LastKey", 11, "last_key">,
  // The score before it is scaled. A mod that reads this yields a logit divided by the scale.
  I32EnumAttrCase<"Product", 12, "product">,
  // The bits of the index that differ among the scores of one row that a lane holds, of 32 in a run.
  I32EnumAttrCase<"QueryInLane", 13, "query_in_lane">,
  I32EnumAttrCase<"KeyInLane", 14, "key_in_lane">,
  I32EnumAttrCase<"InverseScale", 15, "inverse_scale">]> {
  let cppNamespace = "::samebits::attn";
}

def Attn_Side : I32EnumAttr<"Side", "an axis of the score matrix", [
  I32EnumAttrCase<"Query", 0, "query">,
  I32EnumAttrCase<"Key", 1, "key">]> {
  let cppNamespace = "::samebits::attn";
}

def Attn_Order : I32EnumAttr<"Order", "how the terms of a sum meet", [
  // In whatever order they arrive, through float atomics.
  I32EnumAttrCase<"Unordered", 0, "unordered">,
  // One wave holds each sum, and adds its terms in index order.
  I32EnumAttrCase<"Owned", 1, "owned">,
  // As fixed-point integers, whose sum has no order.
  I32EnumAttrCase<"Exact", 2, "exact">]> {
  let cppNamespace = "::samebits::attn";
}

def Attn_Reduction : I32EnumAttr<"Reduction", "a reduction, and the order of its terms", [
  // One term after another, as an expression's `sum` has it.
  I32EnumAttrCase<"SumInOrder", 0, "sum_in_order">,
  // The tree of passes/tiling/reduce.cpp.
  I32EnumAttrCase<"Sum", 1, "sum">,
  I32EnumAttrCase<"Max", 2, "max">]> {
  let cppNamespace = "::samebits::attn";
}

class Attn_Op<string mnemonic, list<Trait> traits = []> : Op<Attn_Dialect, mnemonic, traits>;

//===--- The graph ---===//

def Attn_GraphOp : Attn_Op<"graph", [IsolatedFromAbove, NoTerminator, SingleBlock, NoRegionArguments]> {
  let summary = "Nodes, in the order that they run";
  let regions = (region SizedRegion<1>:$nodes);
  let assemblyFormat = "attr-dict-with-keyword $nodes";
}

def Attn_InputOp : Attn_Op<"input", [MemoryEffects<[MemRead]>]> {
  let summary = "A tensor that the caller gives, or the gradient of an output";
  let description = [{ One that is on the `host` has rank 0, and only loads read it. }];
  let arguments = (ins I32Attr:$id, UnitAttr:$gradient, UnitAttr:$host);
  let results = (outs Attn_Tensor:$tensor);
  let assemblyFormat = "$id (`gradient` $gradient^)? attr-dict `:` qualified(type($tensor))";
}

def Attn_OutputOp : Attn_Op<"output"> {
  let summary = "A tensor that the caller gets, or the gradient of an input";
  let arguments = (ins Attn_Tensor:$tensor, I32Attr:$id, UnitAttr:$gradient);
  let assemblyFormat = "$id (`gradient` $gradient^)? $tensor attr-dict `:` qualified(type($tensor))";
}

def Attn_WantGradientOp : Attn_Op<"want_gradient"> {
  let summary = "Asks differentiation for the gradient of an input";
  let arguments = (ins Attn_Tensor:$tensor, I32Attr:$id);
  let assemblyFormat = "$id $tensor attr-dict `:` qualified(type($tensor))";
}

def Attn_BackwardOp : Attn_Op<"backward"> {
  let summary = "The nodes after this one make the backward pass";
  let assemblyFormat = "attr-dict";
}

//===--- Nodes ---===//

def Attn_MaskOp : Attn_Op<"mask", [Pure, NoRegionArguments]> {
  let summary = "A mask_mod, and what mask analysis found out about it";
  let description = [{
    `keep` yields whether one position is kept. `tile_test` yields, for a box of positions, whether any
    may be kept and whether all are. Each summary yields integers that depend on one side's index, whose
    extremes over a box `tile_test` reads through `attn.extrema`. A `tabulated` mask is one that no
    such test can see into, so that each tile is looked at once, ahead of the kernels.

    If the mask joins terms that load by position with plain ones, `keep` also yields what the plain ones say,
    and `tile_test` also whether the others keep all of the box.

    `lists` are the counts and indices of partial blocks and, if there are four, of full ones. One list alone
    holds each query's `KeyIndices`. The last three regions and `given` and `encloses` say where documents
    start, as `Origins` does. Both are in frontend/graph.h.
  }];
  let arguments = (ins Variadic<Attn_Tensor>:$lists, OptionalAttr<DenseI64ArrayAttr>:$block_size,
                       UnitAttr:$tabulated, UnitAttr:$given, UnitAttr:$encloses);
  let regions = (region SizedRegion<1>:$keep, MaxSizedRegion<1>:$tile_test,
                        MaxSizedRegion<1>:$query_summary, MaxSizedRegion<1>:$key_summary,
                        MaxSizedRegion<1>:$first_key, MaxSizedRegion<1>:$query_id, MaxSizedRegion<1>:$key_id);
  let results = (outs Attn_Mask:$mask);
  let assemblyFormat = [{
    (`lists` $lists^ `:` qualified(type($lists)))? $keep (`tile_test` $tile_test^)?
    (`query_summary` $query_summary^)? (`key_summary` $key_summary^)? (`first_key` $first_key^)?
    (`query_id` $query_id^)? (`key_id` $key_id^)? attr-dict
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::Region& getSummary(Side side) { return side == Side::Query ? getQuerySummary() : getKeySummary(); }
    ::mlir::Region& getId(Side side) { return side == Side::Query ? getQueryId() : getKeyId(); }
    /// Null unless each query lists its keys.
    ::mlir::Value getKeyIndices() { return getLists().size() == 1 ? getLists().front() : ::mlir::Value(); }
  }];
}

def Attn_WeightingOp : Attn_Op<"weighting", [Pure, NoRegionArguments]> {
  let summary = "A factor for the weights of each group of heads, and dropout";
  let description = [{ The last three regions are those of `Dropout` in frontend/graph.h, or empty. }];
  let regions = (region SizedRegion<1>:$factor, MaxSizedRegion<1>:$threshold, MaxSizedRegion<1>:$seed,
                        MaxSizedRegion<1>:$position);
  let results = (outs Attn_Weighting:$weighting);
  let assemblyFormat = "$factor (`dropout` $threshold^ `seed` $seed `position` $position)? attr-dict";
}

def Attn_AttentionOp : Attn_Op<"attention", [Pure, AttrSizedOperandSegments, NoRegionArguments]> {
  let summary = "Softmax attention";
  let description = [{
    `row_state` has the shape of `lse` and one more axis of 2: the shift and the logarithm that the
    backward pass subtracts from a score, which `lse` alone cannot give back when scores are huge. With
    dropout, the three words of the row's generator follow.
    `scale_input` is a host input that takes the place of a `scale` of 1.
  }];
  let arguments = (ins Attn_Tensor:$query, Attn_Tensor:$key, Attn_Tensor:$value, Optional<Attn_Mask>:$mask,
                       Optional<Attn_Weighting>:$weighting, Optional<Attn_Tensor>:$sinks,
                       Optional<Attn_Tensor>:$query_offsets,
                       Optional<Attn_Tensor>:$key_offsets, Optional<Attn_Tensor>:$page_table,
                       Optional<Attn_Tensor>:$key_lengths, Optional<Attn_Tensor>:$scale_input, F32Attr:$scale);
  let results = (outs Attn_Tensor:$out, Attn_Tensor:$lse, Attn_Tensor:$row_state);
  let regions = (region MaxSizedRegion<1>:$score_mod);
  let assemblyFormat = [{
    $query `,` $key `,` $value `scale` $scale (`mask` $mask^)? (`weighting` $weighting^)? (`sinks` $sinks^)?
    (`query_offsets` $query_offsets^)? (`key_offsets` $key_offsets^)? (`page_table` $page_table^)?
    (`key_lengths` $key_lengths^)? (`scale_input` $scale_input^)? (`score_mod` $score_mod^)?
    attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

def Attn_CheckBoundsOp : Attn_Op<"check_bounds", [AttrSizedOperandSegments, NoRegionArguments]> {
  let summary = "Reports an error if `faults` keeps a position of an attention's scores";
  let description = [{
    `cause` yields which of the `messages` applies there. Positions that the lists of `mask` leave out do not
    count. Unless `each_head`, the last head stands for all. `node` numbers the attention in its graph file.
  }];
  let arguments = (ins Attn_Tensor:$query, Attn_Tensor:$key, Attn_Mask:$faults, Optional<Attn_Mask>:$mask,
                       Optional<Attn_Tensor>:$query_offsets, Optional<Attn_Tensor>:$key_offsets,
                       Optional<Attn_Tensor>:$page_table, Optional<Attn_Tensor>:$key_lengths,
                       StrArrayAttr:$messages, I32Attr:$node, UnitAttr:$each_head);
  let regions = (region SizedRegion<1>:$cause);
  let assemblyFormat = [{
    $query `,` $key `faults` $faults (`mask` $mask^)? (`query_offsets` $query_offsets^)?
    (`key_offsets` $key_offsets^)? (`page_table` $page_table^)? (`key_lengths` $key_lengths^)? `cause` $cause
    attr-dict `:` type(operands)
  }];
}

def Attn_RowTermsOp : Attn_Op<"row_terms", [Pure]> {
  let summary = "What the backward pass needs of each query";
  let description = [{
    The last axis of `terms` holds the row's shift, its logarithm, `out . out_gradient - lse_gradient`,
    and that dot product alone. With dropout it is twice as long, and goes on with the row's generator.
  }];
  let arguments = (ins Attn_Tensor:$out, Attn_Tensor:$out_gradient, Attn_Tensor:$row_state,
                       Optional<Attn_Tensor>:$lse_gradient);
  let results = (outs Attn_Tensor:$terms);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Attn_AttentionGradOp : Attn_Op<"attention_grad", [Pure, AttrSizedOperandSegments, NoRegionArguments]> {
  let summary = "Gradients of attention";
  let description = [{
    `sums` says what each result is (see `GradientSum`), and `orders` how its terms meet. `score_grad`
    turns the gradient of the modified score into that of the score, and on the way hands terms to the
    results that belong to captured tensors.
  }];
  let arguments = (ins Attn_Tensor:$query, Attn_Tensor:$key, Attn_Tensor:$value, Attn_Tensor:$out_gradient,
                       Attn_Tensor:$terms, Optional<Attn_Mask>:$mask, Optional<Attn_Weighting>:$weighting,
                       Optional<Attn_Tensor>:$query_offsets, Optional<Attn_Tensor>:$key_offsets,
                       Optional<Attn_Tensor>:$scale_input, F32Attr:$scale,
                       DenseI32ArrayAttr:$sums, DenseI32ArrayAttr:$orders);
  let results = (outs Variadic<Attn_Tensor>:$gradients);
  let regions = (region MaxSizedRegion<1>:$score_mod, MaxSizedRegion<1>:$score_grad);
  let assemblyFormat = [{
    custom<Sums>($sums, $orders) $query `,` $key `,` $value `,` $out_gradient `,` $terms `scale` $scale
    (`mask` $mask^)? (`weighting` $weighting^)? (`query_offsets` $query_offsets^)? (`key_offsets` $key_offsets^)?
    (`scale_input` $scale_input^)? (`score_mod` $score_mod^)? (`score_grad` $score_grad^)? attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Order getOrder(unsigned result) { return static_cast<Order>(getOrders()[result]); }
    /// The result that holds `sum`, or null.
    ::mlir::OpResult findSum(int sum);
    /// Whether the terms of `sum` go to indices that the mod computes or a list holds, and not to their own row.
    bool scatters(int sum);
  }];
}

def Attn_MatmulOp : Attn_Op<"matmul", [Pure, AttrSizedOperandSegments]> {
  let summary = "A matrix product, summed in f32";
  let description = [{
    Each operand counts as a matrix whose rows are all its axes but the last. Without a flag, the last
    axes of both are summed over; `lhs_by_rows` and `rhs_by_rows` sum over that operand's rows instead.
    The depth is cut into at most `parts` runs. Each is summed from zero in index order, and then they are.

    If `grouped`, the rows of `lhs` are cut into groups, equal or ending at `offsets`. Each group has its own
    matrix of `rhs` or, where the rows are summed over, of the result.
  }];
  let arguments = (ins Attn_Tensor:$lhs, Attn_Tensor:$rhs, Optional<Attn_Tensor>:$bias,
                       Optional<Attn_Tensor>:$offsets, UnitAttr:$lhs_by_rows, UnitAttr:$rhs_by_rows,
                       UnitAttr:$grouped, DefaultValuedAttr<I32Attr, "1">:$parts);
  let results = (outs Attn_Tensor:$out);
  let assemblyFormat = [{
    $lhs `,` $rhs (`bias` $bias^)? (`offsets` $offsets^)? attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Attn_MapOp : Attn_Op<"map", [Pure, NoRegionArguments]> {
  let summary = "Computes each element from its indices";
  let description = [{ An `epilogue` is computed by the node before it, whose first result it alone reads. }];
  let arguments = (ins UnitAttr:$epilogue);
  let regions = (region SizedRegion<1>:$element);
  let results = (outs Attn_Tensor:$out);
  let assemblyFormat = "$element attr-dict `:` qualified(type($out))";
  let hasRegionVerifier = 1;
}

def Attn_ViewOp : Attn_Op<"view", [Pure]> {
  let summary = "The memory of `source`, indexed another way";
  let description = [{
    For each axis of `source`, `steps` has its index at the view's origin, and then what each of the view's
    indices adds to that. With `inverse` the two trade places: `source` is kept inside the result, all of
    which it fills.
  }];
  let arguments = (ins Attn_Tensor:$source, DenseI64ArrayAttr:$steps, UnitAttr:$inverse);
  let results = (outs Attn_Tensor:$out);
  let assemblyFormat = "$source $steps attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Attn_JoinOp : Attn_Op<"join", [Pure]> {
  let summary = "Its parts side by side along the last axis, where the nodes that make them put them";
  let arguments = (ins Variadic<Attn_Tensor>:$parts);
  let results = (outs Attn_Tensor:$out);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let extraClassDeclaration = [{
    int64_t firstColumnOf(::mlir::Value part);
  }];
}

def Attn_ReduceOp : Attn_Op<"reduce", [Pure, NoRegionArguments]> {
  let summary = "Reduces the terms along the last axis of `domain`, in f32";
  let arguments = (ins Attn_Reduction:$kind, DenseI64ArrayAttr:$domain);
  let regions = (region SizedRegion<1>:$term);
  let results = (outs Attn_Tensor:$out);
  let assemblyFormat = "$kind `over` $domain $term attr-dict `:` qualified(type($out))";
  let hasRegionVerifier = 1;
}

def Attn_ScatterOp : Attn_Op<"scatter", [Pure, NoRegionArguments]> {
  let summary = "Sums the terms that each point of `domain` hands to `attn.accumulate`";
  let arguments = (ins DenseI64ArrayAttr:$domain, Attn_Order:$order);
  let regions = (region SizedRegion<1>:$terms);
  let results = (outs Attn_Tensor:$out);
  let assemblyFormat = "$order `over` $domain $terms attr-dict `:` qualified(type($out))";
  let hasVerifier = 1;
}

//===--- Inside regions ---===//

def Attn_VariableOp : Attn_Op<"variable", [Pure]> {
  let summary = "A name of a mod";
  let arguments = (ins Attn_Variable:$variable);
  let results = (outs Attn_Scalar:$result);
  let assemblyFormat = "$variable attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Attn_IndexOp : Attn_Op<"index", [Pure]> {
  let summary = "An index of a map, a reduction or a scatter";
  let arguments = (ins I32Attr:$axis);
  let results = (outs I64:$result);
  let assemblyFormat = "$axis attr-dict";
  let hasVerifier = 1;
}

def Attn_SizeOp : Attn_Op<"size", [Pure]> {
  let summary = "A named size";
  let arguments = (ins I32Attr:$id);
  let results = (outs I64:$result);
  let assemblyFormat = "$id attr-dict";
}

def Attn_LoadOp : Attn_Op<"load", [Pure]> {
  let summary = "An element, widened; zero unless `inside`";
  let arguments = (ins Attn_Tensor:$tensor, I1:$inside, Variadic<I64>:$indices);
  let results = (outs Attn_Scalar:$result);
  let assemblyFormat = [{
    $tensor `[` $indices `]` `if` $inside attr-dict `:` qualified(type($tensor)) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Attn_AccumulateOp : Attn_Op<"accumulate"> {
  let summary = "If `inside`, adds a term to an element of one of the enclosing node's sums";
  let description = [{ The element of a sum that is owned by rows is the row's own, and has no indices. }];
  let arguments = (ins I32Attr:$sum, F32:$term, I1:$inside, Variadic<I64>:$indices);
  let assemblyFormat = "$term `into` $sum `[` $indices `]` `if` $inside attr-dict";
}

def Attn_SigmoidOp : Attn_Op<"sigmoid", [Pure, SameOperandsAndResultType]> {
  let summary = "1 / (1 + e^-x), as one op so that its derivative stays finite";
  let arguments = (ins Attn_Real:$operand);
  let results = (outs Attn_Real:$result);
  let assemblyFormat = "$operand attr-dict `:` type($result)";
}

def Attn_WithGradientOp : Attn_Op<"with_gradient", [Pure, SameOperandsAndResultType]> {
  let summary = "Gives `value`, and hands its gradient to `path`";
  let arguments = (ins Attn_Real:$value, Attn_Real:$path);
  let results = (outs Attn_Real:$result);
  let assemblyFormat = "$value `,` $path attr-dict `:` type($result)";
}

def Attn_RoundOp : Attn_Op<"round", [Pure]> {
  let summary = "What a load would give after a store to a tensor of type `through`";
  let arguments = (ins F32:$operand, TypeAttr:$through);
  let results = (outs F32:$result);
  let assemblyFormat = "$operand `through` $through attr-dict";
}

def Attn_ExtremaOp : Attn_Op<"extrema", [Pure, HasParent<"MaskOp">]> {
  let summary = "Bounds, over the box under test, on one result of a summary";
  let arguments = (ins Attn_Side:$side, I32Attr:$slot);
  let results = (outs I64:$low, I64:$high);
  let assemblyFormat = "$side $slot attr-dict";
}

def Attn_YieldOp : Attn_Op<"yield", [Pure, Terminator]> {
  let summary = "The results of a region";
  let arguments = (ins Variadic<Attn_Scalar>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

#endif
