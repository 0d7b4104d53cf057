#include "codegen/printer.h"

#include "ir/wave.h"
#include "support/error.h"

#include <fmt/format.h>
#include <llvm/ADT/StringMap.h>

namespace samebits::inline codegen {
namespace {

/// How an op is written: {0} and up are its operands, {s} is the signed type of the first, and {t} is the
/// type of the result. An op that is not here is a call of the prelude.
const llvm::StringMap<const char*>& patterns() {
  static const llvm::StringMap<const char*> table{
      {"arith.addi", "{0} + {1}"},
      {"arith.subi", "{0} - {1}"},
      {"arith.muli", "{0} * {1}"},
      {"arith.divui", "{0} / {1}"},
      {"arith.remui", "{0} % {1}"},
      {"arith.floordivsi", "sb_floor_divide<{s}>({0}, {1})"},
      {"arith.andi", "{0} & {1}"},
      {"arith.ori", "{0} | {1}"},
      {"arith.xori", "{0} ^ {1}"},
      {"arith.shli", "{0} << {1}"},
      {"arith.shrui", "{0} >> {1}"},
      {"arith.shrsi", "({s}){0} >> {1}"},
      {"arith.minsi", "({s}){0} < ({s}){1} ? {0} : {1}"},
      {"arith.maxsi", "({s}){0} > ({s}){1} ? {0} : {1}"},
      {"arith.addf", "{0} + {1}"},
      {"arith.subf", "{0} - {1}"},
      {"arith.mulf", "{0} * {1}"},
      {"arith.divf", "{0} / {1}"},
      {"arith.negf", "-{0}"},
      {"arith.select", "sb_select({0}, {1}, {2})"},
      {"arith.extsi", "({s}){0}"},
      {"arith.extui", "{0}"},
      {"arith.trunci", "{0}"},
      {"arith.extf", "{0}"},
      {"arith.truncf", "{0}"},
      {"arith.sitofp", "({s}){0}"},
      {"arith.uitofp", "{0}"},
      {"arith.bitcast", "SB_BITS({t}, {0})"},
      {"math.ipowi", "sb_power({0}, {1})"},
      {"wave.read", "sb_read<{t}>({0}, {1})"},
      {"wave.load", "sb_load<{t}>({0}, {1})"},
      {"wave.window_load", "sb_window_load<{t}>({0}, {1}, {2})"},
      {"wave.shared_load", "sb_shared_load<{t}>(SB_SHARED_BASE, {0})"},
      {"wave.shared_load_transposed", "sb_shared_load_transposed<{t}>(SB_SHARED_BASE, {0})"},
      {"wave.shared_store", "sb_shared_store(SB_SHARED_BASE, {0}, {1})"},
  };
  return table;
}

/// fmt's `{:a}` would take its point from the locale.
std::string hexadecimal(double value) {
  std::array<char, 64> digits{};
  llvm::APFloat(value).convertToHexString(digits.data(), 0, false, llvm::APFloat::rmNearestTiesToEven);
  return digits.data();
}

/// By the names of the predicates of `cmpi` and `cmpf`.
std::string comparisonPattern(StringRef predicate, bool onFloats) {
  static const llvm::StringMap<std::pair<const char*, const char*>> symbolsAndOpposites{
      {"eq", {"==", "!="}}, {"ne", {"!=", "=="}}, {"lt", {"<", ">="}},
      {"le", {"<=", ">"}},  {"gt", {">", "<="}},  {"ge", {">=", "<"}}};
  const auto found = symbolsAndOpposites.find(predicate.take_back(2));
  if (found == symbolsAndOpposites.end() || predicate == "one" || predicate == "ueq")
    fail(ErrorKind::Internal, "the printer does not know the comparison {}", predicate.str());
  const auto [symbol, opposite] = found->second;
  if (onFloats && predicate.starts_with("u"))
    return fmt::format("!({{0}} {} {{1}})", opposite);
  return fmt::format("{0}{{0}} {1} {0}{{1}}", predicate.starts_with("s") ? "({s})" : "", symbol);
}

std::string nameOf(Type type) {
  if (auto vector = dyn_cast<mlir::VectorType>(type))
    return fmt::format("Vector<{}, {}>", nameOf(vector.getElementType()), vector.getNumElements());
  if (!type.isIntOrFloat())
    fail(ErrorKind::Internal, "a tile reached the printer");
  return type.isInteger(1) ? "bool"
                           : fmt::format("{}{}", type.isFloat() ? 'f' : 'u', type.getIntOrFloatBitWidth());
}

std::string signedNameOf(Type type) {
  return type.isInteger(1) ? "SignedBool"
                           : fmt::format("s{}", type.isIntOrFloat() ? type.getIntOrFloatBitWidth() : 0);
}

std::string literalOf(arith::ConstantOp op) {
  if (auto real = dyn_cast<mlir::FloatAttr>(op.getValue())) {
    const bool isWide = op.getType().isF64();
    if (real.getValue().isFinite())
      return fmt::format("({}{})", hexadecimal(real.getValueAsDouble()), isWide ? "" : "f");
    return fmt::format("SB_BITS({}, {:#x}{})", nameOf(op.getType()),
                       real.getValue().bitcastToAPInt().getZExtValue(), isWide ? "ull" : "u");
  }
  const uint64_t bits = cast<mlir::IntegerAttr>(op.getValue()).getValue().getZExtValue();
  if (op.getType().isInteger(32) || op.getType().isInteger(64))
    return fmt::format("{}{}", bits, op.getType().isInteger(64) ? "ull" : "u");
  return fmt::format("({}){}", nameOf(op.getType()), bits);
}

class Printer {
public:
  Printer(std::string& text, const Target& target) : text(text), target(target) {}

  void print(tile::KernelOp kernel) {
    auto parameters = llvm::map_to_vector(kernel.getBody()->getArguments(),
                                          [&](Value argument) { return declare(argument); });
    for (const int index : kernel.getTensorMaps()) {
      std::string& name = names[kernel.getBody()->getArgument(index)];
      parameters[index] = "SB_TENSOR_MAP " + name;
      name.insert(0, "(u64)&");
    }
    const bool fitsFour = kernel.getSharedBytes() * 4 <= static_cast<uint32_t>(target.sharedBytes);
    line("\nSB_{}KERNEL({}) void {}({}) {{",
         kernel.getClustered() ? "CLUSTERED_"
         : !kernel.getPaired() ? ""
         : fitsFour            ? "SMALL_"
                               : "PAIRED_",
         kernel.getWaves() * target.waveSize, kernel.getSymName().str(), fmt::join(parameters, ", "));
    if (kernel.getSharedBytes() > 0)
      line("  SB_SHARED({});", kernel.getSharedBytes());
    print(*kernel.getBody(), {});
    line("}}");
  }

private:
  template <typename... Args> void line(fmt::format_string<Args...> format, Args&&... args) {
    text.append(2 * depth, ' ');
    text += fmt::format(format, std::forward<Args>(args)...);
    text += '\n';
  }

  std::string declare(Value value) {
    const std::string name = fmt::format("v{}", names.size());
    names[value] = name;
    return fmt::format("{} {}", nameOf(value.getType()), name);
  }

  /// What the block yields is assigned to `targets`.
  void print(Block& block, ValueRange targets) {
    ++depth;
    for (Operation& op : block) {
      if (auto constant = dyn_cast<arith::ConstantOp>(op))
        names[constant] = literalOf(constant);
      else if (auto branch = dyn_cast<scf::IfOp>(op))
        print(branch);
      else if (auto loop = dyn_cast<scf::ForOp>(op))
        print(loop);
      else if (auto repeated = dyn_cast<scf::WhileOp>(op))
        print(repeated);
      else if (isa<scf::YieldOp, scf::ConditionOp>(op))
        for (auto [to, from] : llvm::zip_equal(targets, op.getOperands().take_back(targets.size())))
          line("{} = {};", names.at(to), names.at(from));
      else if (const std::string expression = expressionOf(&op); op.getNumResults() == 0)
        line("{};", expression);
      else
        line("{} = {};", declare(op.getResult(0)), expression);
    }
    --depth;
  }

  void print(scf::IfOp branch) {
    for (const Value result : branch.getResults())
      line("{};", declare(result));
    // Without a hint to keep blocks in this order, a loop's exits would end up all over the kernel.
    line("if (__builtin_expect({}, {:d})) {{ SB_KEEP_BRANCH", names.at(branch.getCondition()),
         !branch->hasAttr(wave::rareAttribute));
    print(*branch.thenBlock(), branch.getResults());
    if (branch.elseBlock()) {
      line("}} else {{");
      print(*branch.elseBlock(), branch.getResults());
    }
    line("}}");
  }

  void print(scf::ForOp loop) {
    for (auto [result, init] : llvm::zip_equal(loop.getResults(), loop.getInitArgs()))
      line("{} = {};", declare(result), std::string(names.at(init)));
    const std::string counter = declare(loop.getInductionVar());
    line("_Pragma(\"unroll 1\") for ({0} = {1}; ({2}){3} < ({2}){4}; {3} += {5}) {{", counter,
         names.at(loop.getLowerBound()), signedNameOf(loop.getStep().getType()),
         names.at(loop.getInductionVar()), names.at(loop.getUpperBound()), names.at(loop.getStep()));
    for (auto [argument, result] : llvm::zip_equal(loop.getRegionIterArgs(), loop.getResults()))
      line("  {} = {};", declare(argument), std::string(names.at(result)));
    print(*loop.getBody(), loop.getResults());
    line("}}");
  }

  void print(scf::WhileOp loop) {
    for (auto [argument, init] : llvm::zip_equal(loop.getBeforeArguments(), loop.getInits()))
      line("{} = {};", declare(argument), std::string(names.at(init)));
    for (const Value result : loop.getResults())
      line("{};", declare(result));
    line("for (;;) {{");
    print(*loop.getBeforeBody(), loop.getResults());
    line("  if (!{}) break;", names.at(loop.getConditionOp().getCondition()));
    for (auto [argument, result] : llvm::zip_equal(loop.getAfterArguments(), loop.getResults()))
      line("  {} = {};", declare(argument), std::string(names.at(result)));
    print(*loop.getAfterBody(), loop.getBeforeArguments());
    line("}}");
  }

  std::string expressionOf(Operation* op) {
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) { return names.at(operand); });
    if (isa<wave::PackOp>(op))
      return fmt::format("{{{}}}", fmt::join(operands, ", "));
    if (auto extract = dyn_cast<wave::ExtractOp>(op))
      return fmt::format("{}[{}]", operands[0], extract.getIndex());
    if (auto matrix = dyn_cast<wave::MatrixOp>(op))
      return fmt::format("{}({})", matrix.getInstruction().str(), fmt::join(operands, ", "));
    if (isa<arith::FPToSIOp>(op))
      return fmt::format("({}){}", signedNameOf(op->getResult(0).getType()), operands[0]);

    std::string pattern;
    if (auto comparison = dyn_cast<arith::CmpIOp>(op))
      pattern = comparisonPattern(arith::stringifyEnum(comparison.getPredicate()), false);
    else if (auto comparison = dyn_cast<arith::CmpFOp>(op))
      pattern = comparisonPattern(arith::stringifyEnum(comparison.getPredicate()), true);
    else if (const char* listed = patterns().lookup(op->getName().getStringRef()))
      pattern = listed;
    else
      return callOf(op, operands);
    operands.resize(3);
    return fmt::format(fmt::runtime(pattern), operands[0], operands[1], operands[2],
                       fmt::arg("s", signedNameOf(op->getOperand(0).getType())),
                       fmt::arg("t", op->getNumResults() ? nameOf(op->getResult(0).getType()) : ""));
  }

  /// Integer attributes become template arguments, in the order of their names.
  static std::string callOf(Operation* op, ArrayRef<std::string> operands) {
    SmallVector<int64_t> immediates;
    for (const mlir::NamedAttribute attribute : op->getAttrDictionary())
      if (auto integer = dyn_cast<mlir::IntegerAttr>(attribute.getValue()))
        immediates.push_back(integer.getInt());
    return fmt::format("sb_{}{}({})", op->getName().stripDialect().str(),
                       immediates.empty() ? "" : fmt::format("<{}>", fmt::join(immediates, ", ")),
                       fmt::join(operands, ", "));
  }

  std::string& text;
  const Target& target;
  DenseMap<Value, std::string> names;
  int depth = 0;
};

} // namespace

std::string printKernels(ArrayRef<tile::KernelOp> kernels, const Target& target) {
  static const llvm::StringMap<const char*> preludes{
#include "codegen/preludes.inc"
  };
  std::string text;
  for (const std::string_view name : target.preludes)
    text += preludes.at(name);
  for (const tile::KernelOp kernel : kernels)
    Printer(text, target).print(kernel);
  return text;
}

} // namespace samebits::inline codegen
