#ifndef SAMEBITS_IR_WAVE_TD
#define SAMEBITS_IR_WAVE_TD

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Wave_Dialect : Dialect {
  let name = "wave";
  let cppNamespace = "::samebits::wave";
  let summary = "What one lane does, beyond arith, math and scf";
  let description = [{
    Each op is printed as a call of the function of the same name in the target's prelude. Two 16-bit
    floats travel as one i32, the first in its low half.
  }];
}

class Wave_Op<string mnemonic, string text, list<Trait> traits, dag inputs, dag outputs = (outs)>
    : Op<Wave_Dialect, mnemonic, traits> {
  let summary = text;
  let arguments = inputs;
  let results = outputs;
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

class Wave_FloatOp<string mnemonic, string text, dag inputs = (ins F32:$x)>
    : Wave_Op<mnemonic, text, [Pure], inputs, (outs F32:$result)>;

defvar Reads = [MemoryEffects<[MemRead]>];
defvar AnyResult = (outs AnyType:$result);

//===--- Lanes and waves ---===//

def Wave_ThreadOp : Wave_Op<"thread", "The thread's number in its workgroup", [Pure], (ins), (outs I32:$result)>;
def Wave_WorkgroupOp : Wave_Op<"workgroup", "The workgroup's number", [Pure], (ins), (outs I32:$result)>;
def Wave_BallotOp : Wave_Op<"ballot", "One bit a lane", [NoMemoryEffect], (ins I1:$bit), (outs I64:$result)>;
def Wave_ElectOp : Wave_Op<"elect", "True in one lane", [], (ins), (outs I1:$result)>;
def Wave_UniformOp : Wave_Op<"uniform", "Tells the toolchain that all lanes hold the same value",
                             [NoMemoryEffect], (ins I32:$value), (outs I32:$result)>;
def Wave_ExchangeOp : Wave_Op<"exchange", "The value in the lane whose number differs by the bits of `lanes`",
                              [NoMemoryEffect], (ins F32:$value, I32Attr:$lanes), (outs F32:$result)>;
def Wave_FromLaneOp : Wave_Op<"from_lane", "The value in another lane", [NoMemoryEffect],
                              (ins I32:$value, I32:$lane), (outs I32:$result)>;
def Wave_BarrierOp : Wave_Op<"barrier", "Waits for the workgroup, and orders shared memory", [], (ins)>;
def Wave_AwaitLaunchesOp
    : Wave_Op<"await_launches", "Waits for the earlier kernels' ends and stores, and lets the next one start", [], (ins)>;
def Wave_MeetLanesOp : Wave_Op<"meet_lanes", "Orders shared memory among the lanes of a wave", [], (ins)>;
def Wave_FenceOp : Wave_Op<"fence", "No instruction is scheduled across this", [], (ins)>;
def Wave_IdleOp : Wave_Op<"idle", "Issues nothing for so many wait states", [], (ins I32Attr:$count)>;
def Wave_PriorityOp : Wave_Op<"priority", "Sets the wave's issue priority", [], (ins I32Attr:$level)>;

//===--- Memory ---===//

def Wave_ReadOp : Wave_Op<"read", "Loads what no launch in flight writes; zero unless `guard`", [Pure],
                          (ins I64:$address, I1:$guard), AnyResult>;
def Wave_LoadOp : Wave_Op<"load", "Loads from global memory; zero unless `guard`", Reads,
                          (ins I64:$address, I1:$guard), AnyResult>;
def Wave_PrefetchOp : Wave_Op<"prefetch", "Starts to bring a line to the cache", [], (ins I64:$address)>;
def Wave_ZeroRowOp : Wave_Op<"zero_row", "The address of as many zeros as the largest head has", [Pure], (ins),
                             (outs I64:$result)>;
def Wave_StoreOp : Wave_Op<"store", "Stores to global memory", [], (ins I64:$address, AnyType:$value)>;
def Wave_ReportOp : Wave_Op<"report", "Stores a word for the host, as any other thread may at once", [],
                            (ins I64:$address, I32:$value)>;
def Wave_WindowLoadOp : Wave_Op<"window_load", "Loads at `offset` from `base`; zero from `bytes` on", Reads,
                                (ins I64:$base, I32:$bytes, I32:$offset), AnyResult>;
def Wave_AtomicAddOp : Wave_Op<"atomic_add", "Adds to global memory", [],
                               (ins I64:$address, AnyTypeOf<[F32, I64]>:$value)>;
def Wave_CountOp : Wave_Op<"count", "Adds 1 to a word of global memory, and gives what it held", [],
                           (ins I64:$address), (outs I32:$result)>;
def Wave_AtomicMaxOp : Wave_Op<"atomic_max", "Raises an unsigned word of global memory", [],
                               (ins I64:$address, I32:$value)>;
def Wave_SharedLoadOp : Wave_Op<"shared_load", "Loads from shared memory", Reads, (ins I32:$offset), AnyResult>;
def Wave_SharedLoadTransposedOp
    : Wave_Op<"shared_load_transposed",
              "Sixteen lanes point at a 4 by 16 block of 16-bit elements, and each gets one of its columns",
              Reads, (ins I32:$offset), AnyResult>;
def Wave_SharedLoadBlocksOp
    : Wave_Op<"shared_load_blocks",
              "Each eight lanes point at the rows of a square block of 16-bit elements, and all get a word of it",
              Reads, (ins I32:$offset, I32Attr:$transposed), AnyResult>;
def Wave_SharedStoreOp : Wave_Op<"shared_store", "Stores to shared memory", [], (ins I32:$offset, AnyType:$value)>;

//===--- Registers ---===//

def Wave_PackOp : Wave_Op<"pack", "A vector of its operands", [Pure], (ins Variadic<AnyType>:$elements),
                          (outs AnyVectorOfNonZeroRank:$result)> {
  let hasFolder = 1;
  let hasVerifier = 1;
}
def Wave_ExtractOp : Wave_Op<"extract", "One element of a vector", [Pure],
                             (ins AnyVectorOfNonZeroRank:$vector, I32Attr:$index), AnyResult> {
  let hasFolder = 1;
  let hasVerifier = 1;
}
def Wave_JoinHalvesOp : Wave_Op<"join_halves", "Half `low_half` of `low` below half `high_half` of `high`", [Pure],
                                (ins I32:$low, I32:$high, I32Attr:$low_half, I32Attr:$high_half),
                                (outs I32:$result)>;
def Wave_JoinWordsOp : Wave_Op<"join_words", "Two registers as one number, with no instruction", [Pure],
                               (ins I32:$low, I32:$high), (outs I64:$result)>;
def Wave_OpaqueOp : Wave_Op<"opaque", "Its operand, hidden from the toolchain's algebra",
                            [Pure, SameOperandsAndResultType], (ins AnyTypeOf<[I32, F32]>:$value), AnyResult>;

//===--- Arithmetic ---===//

def Wave_MatrixOp : Wave_Op<"matrix", "One matrix instruction, by its name in the prelude",
                            [NoMemoryEffect, AllTypesMatch<["accumulator", "result"]>],
                            (ins StrAttr:$instruction, AnyType:$a, AnyType:$b, AnyVectorOfNonZeroRank:$accumulator),
                            AnyResult>;
def Wave_RoundBf16Op : Wave_Op<"round_bf16", "Rounds two floats to nearest-even", [Pure],
                               (ins F32:$low, F32:$high), (outs I32:$result)>;
def Wave_RoundF16Op : Wave_Op<"round_f16", "Rounds two floats to nearest-even", [Pure],
                              (ins F32:$low, F32:$high), (outs I32:$result)>;
def Wave_WidenF16Op : Wave_FloatOp<"widen_f16", "The f16 in the low half", (ins I32:$word)>;
def Wave_WidenFp8Op : Wave_Op<"widen_fp8", "Two floats from one half of a word, in the target's own forms of fp8",
                              [Pure], (ins I32:$word, I32Attr:$half, I32Attr:$is_e5m2), AnyResult>;
def Wave_Exp2Op : Wave_FloatOp<"exp2", "The hardware's 2^x, which flushes denormal results">;
def Wave_Log2Op : Wave_FloatOp<"log2", "The hardware's logarithm, which flushes denormal operands">;
def Wave_ReciprocalOp : Wave_FloatOp<"reciprocal", "The hardware's 1/x, good to one unit in the last place">;
def Wave_TanhOp : Wave_FloatOp<"tanh", "The hardware's hyperbolic tangent, good to 11 bits">;
def Wave_LdexpOp : Wave_FloatOp<"ldexp", "x * 2^exponent", (ins F32:$x, I32:$exponent)>;
def Wave_WeighOp : Wave_FloatOp<"weigh", "The product, and 0 if a factor is, even beside a NaN", (ins F32:$a, F32:$b)>;
def Wave_LargerOp : Wave_FloatOp<"larger", "The maximum; either operand, or NaN, if one is NaN",
                                 (ins F32:$a, F32:$b)>;

//===--- Signals: counters in shared memory that start a new phase when all have arrived ---===//

def Wave_InitSignalOp : Wave_Op<"init_signal", "Sets how many arrivals end a phase", [],
                                (ins I32:$offset, I32Attr:$arrivals)>;
def Wave_SignalOp : Wave_Op<"signal", "Arrives, if `guard`", [],
                            (ins I32:$offset, I1:$guard)>;
def Wave_SignalCopiesOp : Wave_Op<"signal_copies", "Arrives when this thread's copies have landed", [],
                                  (ins I32:$offset)>;
def Wave_ExpectBytesOp : Wave_Op<"expect_bytes", "Keeps the phase from ending until boxes of so many bytes have landed",
                                 [], (ins I32:$offset, I32:$bytes)>;
def Wave_TestSignalOp : Wave_Op<"test_signal", "Whether `await_signal` would pass at once", [],
                                (ins I32:$offset, I32:$parity), (outs I1:$result)>;
def Wave_AwaitSignalOp : Wave_Op<"await_signal", "Waits for the end of the phase of this parity", [],
                                 (ins I32:$offset, I32:$parity)>;

//===--- Asynchronous copies ---===//

def Wave_CopyOp : Wave_Op<"copy", "Starts a copy from global to shared memory; of zeros unless `guard`", [],
                          (ins I32:$offset, I64:$address, I1:$guard, I32Attr:$bytes)>;
def Wave_CopyBoxOp : Wave_Op<"copy_box", "Has the copy engine fetch a box of a tensor map, and count it on `signal`",
                             [], (ins I32:$offset, I64:$map, I32:$column, I32:$row, I32:$signal)>;
def Wave_ShowCopiesOp : Wave_Op<"show_copies", "Lets `group_matrix` read what `copy` has written", [], (ins)>;
def Wave_AwaitCopiesOp : Wave_Op<"await_copies", "Waits for this thread's copies", [], (ins)>;
def Wave_AwaitEarlierCopiesOp
    : Wave_Op<"await_earlier_copies", "Waits for those that it had started when it last came here", [], (ins)>;

//===--- Clusters of two workgroups ---===//

def Wave_ClusterBarrierOp : Wave_Op<"cluster_barrier", "Waits for both workgroups", [], (ins)>;
def Wave_SignalInOp : Wave_Op<"signal_in", "Arrives at a signal of workgroup 0 or 1, if `guard`", [],
                              (ins I32:$offset, I32:$workgroup, I1:$guard)>;
def Wave_MulticastBoxOp : Wave_Op<"multicast_box", "As `copy_box`, to the same place and signal in both workgroups",
                                  [], (ins I32:$offset, I64:$map, I32:$column, I32:$row, I32:$signal)>;

//===--- Groups of waves ---===//

def Wave_MeetGroupOp : Wave_Op<"meet_group", "Waits for the waves of the group, and orders shared memory", [], (ins)>;
def Wave_MeetGroupsOp : Wave_Op<"meet_groups", "The same for the workgroup's first `threads`", [],
                                (ins I32Attr:$threads)>;
def Wave_TakeTurnOp : Wave_Op<"take_turn", "Waits until `group`, one of `groups`, is given its turn", [],
                              (ins I32:$group, I32Attr:$groups)>;
def Wave_GiveTurnOp : Wave_Op<"give_turn", "Lets `group` take one turn", [], (ins I32:$group, I32Attr:$groups)>;
def Wave_ShedRegistersOp : Wave_Op<"shed_registers", "Leaves all but `count` registers to other groups", [],
                                   (ins I32Attr:$count)>;
def Wave_ClaimRegistersOp : Wave_Op<"claim_registers", "Waits until the group has `count` registers", [],
                                    (ins I32Attr:$count)>;

//===--- Asynchronous products ---===//

def Wave_DescribeOp : Wave_Op<"describe", "Names a tile of panels to `group_matrix`; 1 more is 16 bytes on",
                              [Pure], (ins I32:$offset, I32Attr:$panel_bytes), (outs I32:$result)>;
def Wave_BeginProductOp : Wave_Op<"begin_product", "Orders writes to registers before `group_matrix`", [], (ins)>;
def Wave_GroupMatrixOp
    : Wave_Op<"group_matrix", "Starts a matrix instruction of the group; `a` is registers or a description",
              [AllTypesMatch<["accumulator", "result"]>],
              (ins AnyType:$a, I32:$b, AnyVectorOfNonZeroRank:$accumulator, I32Attr:$adds, I32Attr:$by_rows,
                   I32Attr:$is_f16, I32Attr:$lhs_by_rows), AnyResult>;
def Wave_EndProductOp : Wave_Op<"end_product", "Makes one product of the instructions since the last", [], (ins)>;
def Wave_AwaitProductsOp : Wave_Op<"await_products", "Waits until at most `running` products run", [],
                                   (ins I32Attr:$running)>;
def Wave_NeedOp : Wave_Op<"need", "Has the toolchain compute two floats before any later wait", [],
                          (ins F32:$a, F32:$b)>;
def Wave_SettleOp : Wave_Op<"settle", "Its operand, computed before this point and read after it",
                            [SameOperandsAndResultType], (ins AnyType:$value), AnyResult>;

#endif
