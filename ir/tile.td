#ifndef SAMEBITS_IR_TILE_TD
#define SAMEBITS_IR_TILE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::samebits::tile";
  let summary = "Kernels as programs of a workgroup over tiles, and the plan that launches them";
  let description = [{
    A workgroup's waves split the rows of every register tile and share every shared tile, so a row
    leaves its wave only by `tile.share`, and no reduction crosses waves. Addresses are i64 and count bytes.
  }];
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
}

def Tile_RegisterLayout : AttrDef<Tile_Dialect, "RegisterLayout"> {
  let mnemonic = "spread";
  let summary = "The row and the column that each bit of an element's and a thread's number stands for";
  let parameters = (ins "::mlir::DenseI32ArrayAttr":$element_rows, "::mlir::DenseI32ArrayAttr":$element_columns,
                        "::mlir::DenseI32ArrayAttr":$thread_rows, "::mlir::DenseI32ArrayAttr":$thread_columns);
  let assemblyFormat = "`<` struct(params) `>`";
}

def Tile_SharedLayout : AttrDef<Tile_Dialect, "SharedLayout"> {
  let mnemonic = "swizzle";
  let summary = "The element offset that each bit of a row's and a column's number stands for";
  let parameters = (ins "::mlir::DenseI32ArrayAttr":$rows, "::mlir::DenseI32ArrayAttr":$columns);
  let assemblyFormat = "`<` struct(params) `>`";
}

class Tile_Type<string name, string typeMnemonic, string layout> : TypeDef<Tile_Dialect, name> {
  let mnemonic = typeMnemonic;
  let parameters = (ins "int":$rows, "int":$columns, "::mlir::Type":$elementType,
                        OptionalParameter<layout>:$layout);
  let assemblyFormat = "`<` $rows `,` $columns `,` $elementType (`,` qualified($layout)^)? `>`";
}

def Tile_Registers : Tile_Type<"Registers", "registers", "RegisterLayoutAttr"> {
  let summary = "a tile in registers";
}

def Tile_Shared : Tile_Type<"Shared", "shared", "SharedLayoutAttr"> {
  let summary = "a tile in shared memory";
}

def Tile_HostValue : I32EnumAttr<"HostValue", "what the host knows at launch", [
  I32EnumAttrCase<"Size", 0, "size">,
  I32EnumAttrCase<"Address", 1, "address">,
  I32EnumAttrCase<"Stride", 2, "stride">,
  I32EnumAttrCase<"Workspace", 3, "workspace">,
  I32EnumAttrCase<"Saved", 4, "saved">,
  // The bits of an input that is on the host.
  I32EnumAttrCase<"Element", 5, "element">,
  // The bits of an f32: `factor` times such an input, or over it, computed in f64.
  I32EnumAttrCase<"Product", 6, "product">,
  I32EnumAttrCase<"Quotient", 7, "quotient">,
  I32EnumAttrCase<"ErrorWord", 8, "error_word">,
  // What the error word must hold for the caller to get `message`.
  I32EnumAttrCase<"ErrorCode", 9, "error_code">,
  // 0 if the sizes prove that the mods of node `id` cannot fault.
  I32EnumAttrCase<"MayFault", 10, "may_fault">]> {
  let cppNamespace = "::samebits::tile";
}

def Tile_Reduction : I32EnumAttr<"Reduction", "a reduction", [
  I32EnumAttrCase<"Sum", 0, "sum">,
  I32EnumAttrCase<"Max", 1, "max">]> {
  let cppNamespace = "::samebits::tile";
}

def Tile_ReductionOrder : I32EnumAttr<"ReductionOrder", "the order of a reduction along a row", [
  // Each lane folds its own columns from left to right, which leaves one column a lane. A sum folds each
  // block of 32 columns alone, and then the blocks.
  I32EnumAttrCase<"WithinLanes", 0, "within_lanes">,
  // One column a lane is folded as a balanced tree, neighbours first.
  I32EnumAttrCase<"AcrossLanes", 1, "across_lanes">]> {
  let cppNamespace = "::samebits::tile";
}

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits>;

//===--- The host's side ---===//

def Tile_PlanOp : Tile_Op<"plan", [IsolatedFromAbove, NoTerminator, SingleBlock, NoRegionArguments]> {
  let summary = "Integer arithmetic and launches, which the runtime interprets";
  let regions = (region SizedRegion<1>:$steps);
  let assemblyFormat = "attr-dict-with-keyword $steps";
}

def Tile_HostOp : Tile_Op<"host", [Pure]> {
  let summary = "A named size, the address or a stride of a caller's tensor, or a block of memory";
  let arguments = (ins Tile_HostValue:$kind, DefaultValuedAttr<I32Attr, "0">:$id,
                       DefaultValuedAttr<I32Attr, "0">:$axis, UnitAttr:$gradient,
                       OptionalAttr<F64Attr>:$factor, OptionalAttr<StrAttr>:$message);
  let results = (outs I64:$result);
  let builders = [OpBuilder<(ins "HostValue":$kind, CArg<"uint32_t", "0">:$id, CArg<"uint32_t", "0">:$axis,
                                 CArg<"bool", "false">:$gradient), [{
    build($_builder, $_state, kind, id, axis, gradient, nullptr, nullptr);
  }]>];
  let assemblyFormat = "$kind attr-dict";
}

def Tile_ArgumentOp : Tile_Op<"argument", [Pure]> {
  let summary = "Its operand, kept a kernel argument even if constant, so that launches can share a kernel";
  let arguments = (ins I64:$value);
  let results = (outs I64:$result);
  let assemblyFormat = "$value attr-dict";
}

def Tile_TensorMapOp : Tile_Op<"tensor_map", [Pure]> {
  let summary = "Names a matrix of 16-bit elements to the copy engine, for boxes one panel wide";
  let description = [{ Only a kernel can use the result. `pitch` counts bytes. With no rows it names nothing. }];
  let arguments = (ins I64:$address, I64:$rows, I64:$columns, I64:$pitch, I64:$box_rows);
  let results = (outs I64:$map);
  let assemblyFormat = "operands attr-dict";
}

def Tile_AllocateOp : Tile_Op<"allocate"> {
  let summary = "Memory that lives from the first launch that uses it to the last";
  let arguments = (ins I64:$bytes);
  let results = (outs Res<I64, "", [MemAlloc]>:$address);
  let assemblyFormat = "$bytes attr-dict";
}

def Tile_FootprintOp : Tile_Op<"footprint", [HasParent<"PlanOp">]> {
  let summary = "The bytes that the allocations of one direction take";
  let arguments = (ins I64:$workspace, I64:$saved, UnitAttr:$backward);
  let assemblyFormat = "$workspace `,` $saved attr-dict";
}

def Tile_RequireOp : Tile_Op<"require", [HasParent<"PlanOp">]> {
  let summary = "A limit of the kernels";
  let arguments = (ins I1:$condition, StrAttr:$message, UnitAttr:$backward);
  let assemblyFormat = "$condition `,` $message attr-dict";
}

def Tile_ForWorkOp : Tile_Op<"for_work", [HasParent<"PlanOp">, NoTerminator, SingleBlock]> {
  let summary = "Runs `code` once for each item of a list of work, in a workgroup";
  let description = [{
    The argument of `code` is the item's number. Items are independent, so no bit follows from which workgroup
    takes one, or when. The heaviest should come first.

    With `counter`, the address of a word of zero, there is at most one workgroup for each compute unit, and
    each draws items until none is left. With `may_persist`, items are of one weight, and one may take several.
  }];
  let arguments = (ins StrAttr:$label, I64:$items, Optional<I64>:$counter, I32Attr:$waves, UnitAttr:$backward, UnitAttr:$paired,
                       UnitAttr:$may_persist);
  let regions = (region SizedRegion<1>:$code);
  let assemblyFormat = "$label $items (`counter` $counter^)? `waves` $waves attr-dict-with-keyword $code";
  let hasVerifier = 1;
}

def Tile_DispatchOp : Tile_Op<"dispatch", [HasParent<"PlanOp">, NoTerminator, SingleBlock, NoRegionArguments]> {
  let summary = "A launch with its kernel in place, reading the plan's values directly";
  let arguments = (ins StrAttr:$label, I64:$workgroups, I32Attr:$waves, UnitAttr:$backward, UnitAttr:$paired,
                       DefaultValuedAttr<I32Attr, "0">:$shared_bytes);
  let regions = (region SizedRegion<1>:$code);
  let assemblyFormat = "$label $workgroups `waves` $waves attr-dict-with-keyword $code";
}

def Tile_LaunchOp : Tile_Op<"launch", [HasParent<"PlanOp">, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a kernel";
  let arguments = (ins FlatSymbolRefAttr:$kernel, I64:$workgroups, Variadic<I64>:$arguments, UnitAttr:$backward);
  let assemblyFormat = "$kernel $workgroups `(` $arguments `)` attr-dict";
}

def Tile_KernelOp : Tile_Op<"kernel", [IsolatedFromAbove, NoTerminator, SingleBlock, Symbol]> {
  let summary = "What one workgroup does";
  let description = [{
    A `paired` kernel leaves registers for a second workgroup on its compute unit. `tensor_maps` lists the
    arguments that are such. Workgroups 2n and 2n + 1 of a `clustered` kernel reach each other's shared memory.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, I32Attr:$waves, DefaultValuedAttr<I32Attr, "0">:$shared_bytes,
                       UnitAttr:$paired, DefaultValuedAttr<DenseI32ArrayAttr, "{}">:$tensor_maps,
                       UnitAttr:$clustered);
  let regions = (region SizedRegion<1>:$code);
  let assemblyFormat = "$sym_name `waves` $waves attr-dict-with-keyword $code";
}

def Tile_DrawOp : Tile_Op<"draw", [SingleBlock]> {
  let summary = "One wave runs `find`, and the whole workgroup gets the integers that it yields";
  let description = [{ `use` counts the draws before this one. A kernel with a producer may have one such op. }];
  let arguments = (ins I32:$use);
  let results = (outs Variadic<AnyInteger>:$found);
  let regions = (region SizedRegion<1>:$find);
  let assemblyFormat = "$use attr-dict `:` type($found) $find";
}

//===--- Register tiles ---===//

def Tile_SplatOp : Tile_Op<"splat", [Pure]> {
  let summary = "One value everywhere";
  let arguments = (ins AnyType:$value);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = "$value attr-dict `:` type($value) `->` qualified(type($tile))";
}

def Tile_IotaOp : Tile_Op<"iota", [Pure]> {
  let summary = "Counts up from `start`, along a tile of one row or one column";
  let description = [{ Along a row, `start` is a multiple of the tile's width unless it is `unaligned`. }];
  let arguments = (ins I32:$start, UnitAttr:$unaligned);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = "$start attr-dict `:` qualified(type($tile))";
  let hasVerifier = 1;
}

def Tile_InLaneOp : Tile_Op<"in_lane", [Pure]> {
  let summary = "In a map: how far a column's number is from the first that its lane holds, within a run of 32";
  let description = [{ It is a constant of each element, and 0 where a lane loops over its elements. }];
  let arguments = (ins I32:$column);
  let results = (outs I32:$result);
  let assemblyFormat = "$column attr-dict";
}

def Tile_MapOp : Tile_Op<"map", [RecursiveMemoryEffects, SingleBlock]> {
  let summary = "Runs a scalar region on each element; one row or one column is broadcast";
  let arguments = (ins Variadic<Tile_Registers>:$inputs);
  let results = (outs Variadic<Tile_Registers>:$outputs);
  let regions = (region SizedRegion<1>:$element);
  let assemblyFormat = "$inputs attr-dict `:` functional-type($inputs, $outputs) $element";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// The rows and columns that tiles broadcast to.
    static std::pair<int, int> broadcastShape(::mlir::ValueRange tiles);
  }];
}

def Tile_ConvertOp : Tile_Op<"convert", [Pure]> {
  let summary = "Between f32 and a 16-bit float, to nearest; or from fp8";
  let description = [{ With `any_tie`, a target may round ties away from zero, where that is cheaper. }];
  let arguments = (ins Tile_Registers:$input, UnitAttr:$any_tie);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = "$input attr-dict `:` functional-type(operands, results)";
}

def Tile_PickOp : Tile_Op<"pick", [Pure]> {
  let summary = "Column n of the result is column `columns[n]` of an f32 tile";
  let arguments = (ins Tile_Registers:$input, DenseI32ArrayAttr:$columns);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = "$input $columns attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Tile_JoinOp : Tile_Op<"join", [Pure]> {
  let summary = "Tiles side by side";
  let arguments = (ins Variadic<Tile_Registers>:$inputs);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = "$inputs attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Tile_ReduceOp : Tile_Op<"reduce", [Pure]> {
  let summary = "Reduces along rows, in a stated order, after `start` if there is one";
  let arguments = (ins Tile_Reduction:$kind, Tile_ReductionOrder:$order, Tile_Registers:$input,
                       Optional<Tile_Registers>:$start);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = "$kind $order operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Tile_DotOp : Tile_Op<"dot", [Pure, SameTypeOperands]> {
  let summary = "The dot product of each row of `lhs` with that of `rhs`";
  let description = [{ Where waves multiply alone, it is rounded as that element of a `tile.matmul` is. }];
  let arguments = (ins Tile_Registers:$lhs, Tile_Registers:$rhs);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Tile_AnyOp : Tile_Op<"any", [NoMemoryEffect]> {
  let summary = "Whether any element that this wave holds is true";
  let arguments = (ins Tile_Registers:$input);
  let results = (outs I1:$result);
  let assemblyFormat = "$input attr-dict `:` qualified(type($input))";
}

def Tile_LoadOp : Tile_Op<"load", [MemoryEffects<[MemRead]>, SingleBlock]> {
  let summary = "Reads rows from global memory";
  let description = [{
    `locate` turns a row's number into its 16-byte aligned address, and whether it exists. Missing rows
    and the columns from `columns` on, a multiple of 16 bytes, are zero. If it also yields a pitch, the row
    lies in runs of 32 bytes that far apart, in an order that only loads and stores of one layout agree on.

    With `by_lines`, each wave passes its rows through the start of shared memory, so that an instruction
    moves whole cache lines. `mapped` is that of `tile.stage`, which pipelining may turn this into.
  }];
  let arguments = (ins I32:$columns, Variadic<I64>:$mapped, UnitAttr:$by_lines);
  let results = (outs Tile_Registers:$tile);
  let regions = (region SizedRegion<1>:$locate);
  let assemblyFormat = "$columns (`,` $mapped^)? attr-dict `:` qualified(type($tile)) $locate";
}

def Tile_StoreOp : Tile_Op<"store", [SingleBlock]> {
  let summary = "Writes rows to global memory, as `tile.load` reads them";
  let description = [{
    With `as_held`, lanes that hold pairs of 16-bit columns write whole vectors without trading them. A column
    then lands where bits 1 and 2 of its number have changed places with bits 3 and 4.
  }];
  let arguments = (ins Tile_Registers:$tile, I32:$columns, UnitAttr:$by_lines, UnitAttr:$as_held);
  let regions = (region SizedRegion<1>:$locate);
  let assemblyFormat = "$tile `,` $columns attr-dict `:` qualified(type($tile)) $locate";
}

//===--- Shared tiles ---===//

class Tile_WindowOp<string mnemonic, Type result> : Tile_Op<mnemonic, [MemoryEffects<[MemRead]>]> {
  let description = [{
    The window has `rows` rows of `columns` elements, `pitch` bytes apart from `base` on; the rest of
    the tile is zero. If there is a `locate` region, it gives each row's address instead.

    `mapped` is empty, or a tensor map, the rows of its boxes, and the column and row there of the same tile.
    A negative row means that the map does not hold it. Rows past a box are left as they were.

    `stored` is the fp8 type that memory holds, if the tile has a wider one.

    With `multicast`, items of work 2n and 2n + 1 stage the same tiles in the same order. Each then fetches half
    of a mapped tile's rows, which is one box, for both.
  }];
  let arguments = (ins I64:$base, I32:$pitch, I32:$rows, I32:$columns, Variadic<I64>:$mapped,
                       OptionalAttr<TypeAttr>:$stored, UnitAttr:$multicast);
  let results = (outs result:$tile);
  let regions = (region MaxSizedRegion<1>:$locate);
  let assemblyFormat = [{
    $base `,` $pitch `,` $rows `,` $columns (`,` $mapped^)? attr-dict `:` qualified(type($tile)) ($locate^)?
  }];
}

def Tile_StageOp : Tile_WindowOp<"stage", Tile_Shared> {
  let summary = "A window of global memory, in shared memory";
}

def Tile_MatmulOp : Tile_Op<"matmul", [MemoryEffects<[MemRead]>, AllTypesMatch<["accumulator", "tile"]>]> {
  let summary = "Adds a product to an accumulator, one matrix instruction after another in index order";
  let description = [{
    Sums over the columns of `lhs` and the columns of `rhs`, or with `by_rows` the rows of `rhs`.

    With `by_wave` it takes a part of `rhs`: the depths from `first_depth` on, and for wave w the w-th run
    of as many columns as the result has. A wave for which `rhs` has no such run gets columns of no meaning.

    With `first_column`, a multiple of 64, it takes as many columns of `rhs` as the result has, from there on,
    and the depths from `first_depth` on.

    Where waves multiply in fragments, `rhs` may be in fp8. Of each 16 of its columns, the even ones then
    count as the first eight.
  }];
  let arguments = (ins Tile_Registers:$lhs, Tile_Shared:$rhs, Tile_Registers:$accumulator,
                       Optional<I32>:$first_column, UnitAttr:$by_rows, UnitAttr:$by_wave,
                       DefaultValuedAttr<I32Attr, "0">:$first_depth);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Tile_ShareOp : Tile_Op<"share"> {
  let summary = "Gives every wave the rows that each wave holds of `inputs`, in place of its own";
  let description = [{
    The results are all the inputs of wave 0, then those of wave 1, and so on. They travel through the
    shared memory from byte `offset` on.
  }];
  let arguments = (ins Variadic<Tile_Registers>:$inputs, DefaultValuedAttr<I32Attr, "0">:$offset);
  let results = (outs Variadic<Tile_Registers>:$outputs);
  let assemblyFormat = "$inputs attr-dict `:` functional-type($inputs, $outputs)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int getWaves() { return static_cast<int>(getOutputs().size() / getInputs().size()); }
  }];
}

def Tile_BroadcastOp : Tile_Op<"broadcast", [AllTypesMatch<["inputs", "outputs"]>]> {
  let summary = "Gives every group of waves the rows that the first holds of `inputs`, in place of its own";
  let description = [{ They travel through the start of shared memory. }];
  let arguments = (ins Variadic<Tile_Registers>:$inputs);
  let results = (outs Variadic<Tile_Registers>:$outputs);
  let assemblyFormat = "$inputs attr-dict `:` functional-type($inputs, $outputs)";
}

def Tile_SpillOp : Tile_Op<"spill", [MemoryEffects<[MemWrite]>]> {
  let summary = "Each lane keeps its part of a tile in shared memory, from byte `offset` on";
  let arguments = (ins Tile_Registers:$tile, DefaultValuedAttr<I32Attr, "0">:$offset);
  let assemblyFormat = "$tile attr-dict `:` qualified(type($tile))";
}

def Tile_ReloadOp : Tile_Op<"reload", [MemoryEffects<[MemRead]>]> {
  let summary = "The tile of the last `tile.spill` to `offset`";
  let arguments = (ins DefaultValuedAttr<I32Attr, "0">:$offset);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = "attr-dict `:` qualified(type($tile))";
}

def Tile_ColumnOp : Tile_Op<"column", [MemoryEffects<[MemRead]>]> {
  let summary = "One column of a shared tile, as a tile of one row";
  let arguments = (ins Tile_Shared:$input, I32Attr:$column);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = "$input `[` $column `]` attr-dict `:` functional-type(operands, results)";
}

def Tile_AnyInColumnOp : Tile_Op<"any_in_column", [MemoryEffects<[MemRead]>]> {
  let summary = "Whether one column of a shared f32 tile holds anything but zero. The lanes share the reading";
  let arguments = (ins Tile_Shared:$input, I32Attr:$column);
  let results = (outs I1:$result);
  let assemblyFormat = "$input `[` $column `]` attr-dict `:` qualified(type($input))";
}

def Tile_SweepOp : Tile_Op<"sweep", [SingleBlock, AllTypesMatch<["inits", "finals"]>]> {
  let summary = "Runs `step` for each set bit of `bits`, from the lowest";
  let description = [{
    The arguments of `step` are the bit's number and the carried tiles. With `staggered`, half of the
    waves may run half a step behind, so that their vector work meets the others' matrix work.

    With `lags`, a step's first product is issued before the second of the step before, and it has no others.
    Some bit must then be set, and a step must pass a `tile.halfway` before it reads what the second sums.
  }];
  let arguments = (ins I64:$bits, Variadic<AnyType>:$inits, UnitAttr:$staggered, UnitAttr:$lags);
  let results = (outs Variadic<AnyType>:$finals);
  let regions = (region SizedRegion<1>:$step);
  let assemblyFormat = "$bits `(` $inits `)` attr-dict `:` functional-type($inits, $finals) $step";
  let hasRegionVerifier = 1;
}

def Tile_HalfwayOp : Tile_Op<"halfway", [AllTypesMatch<["input", "output"]>]> {
  let summary = "Amid a step's vector work: where it waits for the asynchronous product that still runs";
  let description = [{ A lane's first and last element of `last` are computed before that wait, and `output` is `input`. }];
  let arguments = (ins Tile_Registers:$input, Tile_Registers:$last);
  let results = (outs Tile_Registers:$output);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Tile_PreloadOp : Tile_Op<"preload"> {
  let summary = "Where waves multiply in fragments, reads those of `input` now, for the products that follow";
  let arguments = (ins Tile_Shared:$input);
  let assemblyFormat = "$input attr-dict `:` qualified(type($input))";
}

//===--- What pipelining makes of staging ---===//

def Tile_FetchOp : Tile_WindowOp<"fetch", Tile_Registers> {
  let summary = "A window of global memory, in registers";
}

def Tile_BufferOp : Tile_Op<"buffer", [Pure]> {
  let summary = "The shared memory from byte `offset` on";
  let arguments = (ins I32:$offset);
  let results = (outs Tile_Shared:$tile);
  let assemblyFormat = "$offset attr-dict `:` qualified(type($tile))";
}

def Tile_CommitOp : Tile_Op<"commit"> {
  let summary = "Writes a register tile to shared memory";
  let arguments = (ins Tile_Registers:$tile, Tile_Shared:$buffer);
  let assemblyFormat = "operands attr-dict `:` qualified(type($tile)) `,` qualified(type($buffer))";
}

//===--- What specialising waves makes of staging and of products ---===//

def Tile_CopyOp : Tile_Op<"copy"> {
  let summary = "One group of waves starts to copy a window, as of `tile.stage`, into a buffer";
  let description = [{ Pieces that are `narrow`, in fp8, fill a part of each row, until `tile.widen`. }];
  let arguments = (ins Tile_Shared:$buffer, I64:$base, I32:$pitch, I32:$rows, I32:$columns, UnitAttr:$narrow);
  let regions = (region MaxSizedRegion<1>:$locate);
  let assemblyFormat = "operands attr-dict `:` qualified(type($buffer)) ($locate^)?";
}

def Tile_WidenOp : Tile_Op<"widen"> {
  let summary = "Each thread converts, in place, the narrow pieces that its own `tile.copy` has brought";
  let arguments = (ins Tile_Shared:$buffer, TypeAttr:$stored);
  let assemblyFormat = "$buffer `from` $stored attr-dict `:` qualified(type($buffer))";
}

def Tile_IssueOp : Tile_Op<"issue", [AllTypesMatch<["accumulator", "tile"]>]> {
  let summary = "Starts a `tile.matmul`, whose result only `wave.await_products` makes readable";
  let description = [{
    With `lhs_by_rows`, a shared `lhs` is summed over its rows too. If it has only one group's rows, all take them.
  }];
  let arguments = (ins AnyTypeOf<[Tile_Registers, Tile_Shared]>:$lhs, Tile_Shared:$rhs,
                       Tile_Registers:$accumulator, Optional<I32>:$first_column, UnitAttr:$by_rows,
                       UnitAttr:$lhs_by_rows, DefaultValuedAttr<I32Attr, "0">:$first_depth);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Tile_SettleOp : Tile_Op<"settle", [AllTypesMatch<["input", "tile"]>]> {
  let summary = "Its operand, computed before this point and read after it";
  let arguments = (ins Tile_Registers:$input);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = "$input attr-dict `:` qualified(type($tile))";
}

def Tile_YieldOp : Tile_Op<"yield", [Pure, Terminator]> {
  let summary = "The results of a region";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

#endif
