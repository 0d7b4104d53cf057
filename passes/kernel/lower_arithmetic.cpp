// The lowering of the ops that compute on register tiles.

#include "ir/fp8.h"
#include "passes/kernel/layouts.h"
#include "passes/kernel/wave_lowering.h"

namespace samebits::passes {

void WaveLowering::lower(tile::SplatOp op) {
  lowered[op] = Scalars(elementsOf(op.getType()).size(), scalarOf(op.getValue()));
}

void WaveLowering::lower(tile::IotaOp op) {
  const RegisterLayout layout = RegisterLayout::of(op.getType());
  Scalar first = scalarOf(op.getStart()) + (layout.rowOf(thread()) + layout.columnOf(thread()));
  // Otherwise the toolchain keeps each element's distance from the start in a register of its own.
  if (op.getType().getColumns() > 1)
    first = emit.emit<wave::OpaqueOp>(first);
  lowered[op] = llvm::map_to_vector(elementsOf(op.getType()), [&](Position at) {
    const Scalar number = first + (at.row + at.column);
    if (op.getType().getColumns() > 1)
      columnOffsets[number] = at.column;
    return number;
  });
}

void WaveLowering::lower(tile::InLaneOp op) {
  lowered[op] = {
      emit.i32(columnOffsets.lookup(scalarOf(op.getColumn())) & combine(target.elementBases, ~0U).column)};
}

/// A few values for each of a lane's elements.
using Elements = SmallVector<Scalars>;

/// Whether a copy of `region` for each element could take the toolchain minutes. Memory costs it the most.
static bool isTooLongToUnroll(Region& region) {
  int cost = 0;
  region.walk(
      [&](Operation* op) { cost += isa<wave::ReadOp, wave::AtomicAddOp, wave::AtomicMaxOp>(op) ? 16 : 1; });
  return cost > 512;
}

/// Runs one copy of `body` on each element. Registers cannot be indexed, so the elements queue up: each step
/// takes the first one's arguments, and puts its results at the back.
static Elements mapInLoop(Emitter& emit, const Elements& arguments, mlir::TypeRange resultTypes,
                          function_ref<Scalars(ArrayRef<Scalar>)> body) {
  const size_t argumentCount = arguments.front().size();
  const size_t width = argumentCount + resultTypes.size();
  Values queue;
  for (const Scalars& element : arguments) {
    llvm::append_range(queue, element);
    for (const Type type : resultTypes)
      queue.push_back(emit.constant(type, 0));
  }
  const Scalars finished =
      emit.wrap(emit.loop(0, emit.i32(std::ssize(arguments)), 1, queue, [&](Scalar, ValueRange waiting) {
        Values next(waiting.drop_front(width));
        llvm::append_range(next, waiting.take_front(argumentCount));
        llvm::append_range(next, body(emit.wrap(waiting.take_front(argumentCount))));
        return next;
      }));
  Elements results;
  for (ArrayRef<Scalar> rest = finished; !rest.empty(); rest = rest.drop_front(width))
    results.emplace_back(rest.slice(argumentCount, resultTypes.size()));
  return results;
}

void WaveLowering::lower(tile::MapOp op) {
  const auto [rows, columns] = tile::MapOp::broadcastShape(op.getInputs());
  const RegisterLayout layout = matrixLayout(target, static_cast<int>(kernel.getWaves()), rows, columns);
  const auto whole = tile::RegistersType::get(op.getContext(), rows, columns, emit.getF32Type(),
                                              layout.toAttribute(op.getContext()));
  const auto inputs = llvm::map_to_vector(op.getInputs(), [&](Value input) { return tileOf(input); });
  const Elements arguments = llvm::map_to_vector(elementsOf(whole), [&](Position position) {
    return llvm::map_to_vector(inputs, [&](const LaneTile& input) { return input.at(position); });
  });
  auto body = [&](ArrayRef<Scalar> element) { return call(op.getElement(), element); };
  Elements results;
  if (isTooLongToUnroll(op.getElement()))
    results = mapInLoop(emit, arguments, op.getBody()->getTerminator()->getOperandTypes(), body);
  else if (const ColumnReads reads(op); !reads.traded.empty())
    results = mapWithColumnReads(op, reads, elementsOf(whole), arguments);
  else
    results = llvm::map_to_vector(arguments, body);
  for (const mlir::OpResult output : op->getResults())
    lowered[output] =
        llvm::map_to_vector(results, [&](const Scalars& x) { return x[output.getResultNumber()]; });
}

/// Two instructions fewer for each element than to nearest-even. Ties are too rare to make a bias.
static Scalar roundPairTiesAway(Scalar low, Scalar high) {
  Emitter& emit = low.emitter();
  return emit.emit<wave::JoinHalvesOp>(low.bitcast(emit.getI32Type()) + 0x8000,
                                       high.bitcast(emit.getI32Type()) + 0x8000, 1U, 1U);
}

Scalar WaveLowering::narrowExactly(Type element, Scalar low, Scalar high) {
  if (element.isF16())
    return roundPair(element, low, high);
  return emit.emit<wave::JoinHalvesOp>(low.bitcast(emit.getI32Type()), high.bitcast(emit.getI32Type()), 1U,
                                       1U);
}

Scalars WaveLowering::widenWords(Type stored, Type element, ArrayRef<Scalar> words) {
  const Type pairType = mlir::VectorType::get(2, emit.getF32Type());
  Scalars registers;
  for (const Scalar word : words)
    for (const uint32_t half : {0, 1}) {
      const Scalars pair =
          isFnuz(stored) == target.widensFnuz
              ? unpack(
                    emit.emit<wave::WidenFp8Op>(pairType, word, half, uint32_t(mantissaBitsOf(stored) == 2)))
              : Scalars{widenByte(stored, word >> 16 * half), widenByte(stored, word >> (16 * half + 8))};
      if (element.isF32())
        registers.append(pair);
      else
        registers.push_back(narrowExactly(element, pair[0], pair[1]));
    }
  return registers;
}

void WaveLowering::lower(tile::ConvertOp op) {
  const LaneTile input = tileOf(op.getInput());
  const Type element = op.getType().getElementType();
  Scalars registers;
  if (isFp8(input.type.getElementType())) {
    registers = widenWords(input.type.getElementType(), element, input.registers);
  } else if (element.isF32()) {
    for (const Scalar word : input.registers)
      for (const int half : {0, 1})
        registers.push_back(widenHalf(input.type.getElementType(), word, half));
  } else {
    const bool tiesAway = op.getAnyTie() && element.isBF16() && !target.roundsToBf16;
    for (ArrayRef<Scalar> rest = input.registers; !rest.empty(); rest = rest.drop_front(2))
      registers.push_back(tiesAway ? roundPairTiesAway(rest[0], rest[1])
                                   : roundPair(element, rest[0], rest[1]));
  }
  lowered[op] = registers;
}

void WaveLowering::lower(tile::ReduceOp op) {
  auto fold = [&](Scalar a, Scalar b) {
    return op.getKind() == tile::Reduction::Sum ? a + b : emit.emit<wave::LargerOp>(a, b);
  };
  const LaneTile input = tileOf(op.getInput());
  LaneTile result{op.getType(),
                  op.getStart() ? lowered.at(op.getStart()) : Scalars(elementsOf(op.getType()).size())};
  auto foldInto = [&](Scalar& total, Scalar term) { total = total.isSet() ? fold(total, term) : term; };
  const int blockWidth = op.getKind() == tile::Reduction::Sum ? 32 : input.type.getColumns();
  for (int first = 0; first < input.type.getColumns(); first += blockWidth) {
    Scalars block(result.registers.size());
    for (auto [position, element] : llvm::zip_equal(elementsOf(input.type), input.registers))
      if (position.column >= first && position.column < first + blockWidth)
        foldInto(block[result.indexOf(position)], element);
    for (auto [total, term] : llvm::zip_equal(result.registers, block))
      foldInto(total, term);
  }
  if (op.getOrder() == tile::ReductionOrder::AcrossLanes)
    foldAcrossLanes(result.registers, fold);
  lowered[op] = result.registers;
}

void WaveLowering::foldAcrossLanes(Scalars& totals, function_ref<Scalar(Scalar, Scalar)> fold) {
  for (auto [bit, base] : llvm::enumerate(target.laneBases))
    if (base.column != 0)
      for (Scalar& total : totals)
        total = fold(total, emit.emit<wave::ExchangeOp>(total, uint32_t(1 << bit)));
}

void WaveLowering::lower(tile::AnyOp op) {
  Scalar any = emit.boolean(false);
  for (const Scalar element : lowered.at(op.getInput()))
    any = any || element;
  lowered[op] = {ne(emit.emit<wave::BallotOp>(any), 0)};
}

void WaveLowering::lower(tile::MatmulOp op) {
  if (target.multipliesInFragments)
    return lowerInFragments(op);
  constexpr int run = 8; // The depths that a lane holds side by side.
  const LaneTile lhs = tileOf(op.getLhs());
  const Type element = lhs.type.getElementType();
  Bases threads = operandLanes(target, op);
  if (op.getByWave())
    llvm::append_range(threads, operandWaves(op, static_cast<int>(kernel.getWaves())));
  SharedAddresses addresses(op.getRhs().getType(), offsetOfRhs(op), threads);

  auto loadOperand = [&](int column, int depth) {
    SmallVector<Position> positions;
    for (int i = 0; i < run; ++i)
      positions.push_back(op.getByRows() ? Position{depth + i, column} : Position{column, depth + i});
    Scalars registers;
    if (readsTransposed(target, op))
      for (const int first : {0, run / 2})
        appendWords(
            registers, element,
            emit.emit<wave::SharedLoadTransposedOp>(wordsType(emit, 8), addresses.at(positions[first])));
    else
      addresses.load(positions, registers);
    return registers;
  };

  Scalars sums = emit.wrap(flatten(op.getAccumulator()));
  for (int depth = 0; depth < lhs.type.getColumns(); depth += run * target.lanesPerRow) {
    const ArrayRef<Scalar> left =
        ArrayRef(lhs.registers).drop_front(lhs.indexOf({0, depth}) / lhs.perRegister());
    for (auto [block, sum] : llvm::enumerate(sums))
      sum = multiply(element, left,
                     loadOperand(static_cast<int>(block) * target.rowsPerWave,
                                 static_cast<int>(op.getFirstDepth()) + depth),
                     sum);
  }
  unflatten(op.getTile(), valuesOf(sums));
}

Scalar WaveLowering::multiply(Type element, ArrayRef<Scalar> left, ArrayRef<Scalar> right, Scalar sum) {
  const MatrixInstruction& instruction = instructionFor(element);
  const int size = instruction.depth / target.lanesPerRow * tile::bytesOf(element) / 4;
  for (size_t first = 0; first < right.size(); first += size)
    sum = emit.emit<wave::MatrixOp>(StringRef(instruction.function), pack(right.slice(first, size)),
                                    pack(left.slice(first, size)), sum);
  return sum;
}

void WaveLowering::lower(tile::DotOp op) {
  const LaneTile lhs = tileOf(op.getLhs());
  const LaneTile rhs = tileOf(op.getRhs());
  const Type element = lhs.type.getElementType();
  LaneTile dot{op.getType(), Scalars(elementsOf(op.getType()).size(), emit.f32(0))};
  if (target.multipliesInFragments) {
    for (const Position at : elementsOf(lhs.type)) {
      auto widened = [&](const LaneTile& tile) {
        return element.isF32() ? tile.at(at) : widenHalf(element, tile.at(at), tile.indexOf(at) % 2);
      };
      dot.registers[dot.indexOf(at)] = multiplyAdd(widened(lhs), widened(rhs), dot.at(at));
    }
  } else {
    // Of the products of all rows with all rows, a lane keeps that of its row with itself, if it has it.
    const Scalars products = unpack(multiply(element, lhs.registers, rhs.registers,
                                             pack(Scalars(1 << target.elementBases.size(), emit.f32(0)))));
    const RegisterLayout lanes{{}, Bases(ArrayRef(target.laneBases))};
    const Scalar row = RegisterLayout{{}, Bases(ArrayRef(target.operandLaneBases))}.rowOf(thread());
    for (auto [index, product] : llvm::enumerate(products))
      dot.registers[0] =
          choose(eq(row ^ lanes.columnOf(thread()), combine(target.elementBases, index).column), product,
                 dot.registers[0]);
  }
  foldAcrossLanes(dot.registers, [](Scalar a, Scalar b) { return a + b; });
  lowered[op] = dot.registers;
}

} // namespace samebits::passes
