// Products that each wave of a group does alone, from blocks of eight rows and columns of the shared operand.

#include "ir/fp8.h"
#include "ir/wave.h"
#include "passes/kernel/layouts.h"
#include "passes/kernel/wave_lowering.h"

namespace samebits::passes {

static constexpr int blockSize = 8;

/// Where `rhs` has the element for a column of the result and a depth.
static Position orientedFor(tile::MatmulOp op, Position position) {
  return op.getByRows() ? position.transposed() : position;
}

/// From one block of a load to the next. The two that an instruction takes should land in neighbouring
/// registers.
static Position blockStep(tile::MatmulOp op) {
  return op.getByRows() || isFp8(op.getRhs().getType().getElementType()) ? Position{blockSize, 0}
                                                                         : Position{0, blockSize};
}

/// One load brings four blocks of 16 bytes a row. In fp8, each makes two.
void WaveLowering::loadBlocks(tile::MatmulOp op, SharedAddresses& addresses, Position at, Blocks& blocks) {
  const Type stored = op.getRhs().getType().getElementType();
  const Position step = blockStep(op);
  Position block{at.row & ~(3 * step.row),
                 at.column & ~(3 * step.column) & -(tile::vectorBytes / tile::bytesOf(stored))};
  for (const Scalar word : unpack(emit.emit<wave::SharedLoadBlocksOp>(
           wordsType(emit, tile::vectorBytes), addresses.at(block), uint32_t(op.getByRows())))) {
    if (isFp8(stored)) {
      const Scalars floats = widenWords(stored, emit.getF32Type(), word);
      for (const int odd : {0, 1})
        blocks[{block.row, block.column + odd * blockSize}] =
            narrowExactly(op.getLhs().getType().getElementType(), floats[odd], floats[2 + odd]);
    } else {
      blocks[{block.row, block.column}] = word;
    }
    block = {block.row + step.row, block.column + step.column};
  }
}

SharedAddresses WaveLowering::addressesOfFragments(tile::MatmulOp op) {
  Bases threads = llvm::map_to_vector(target.operandLaneBases, std::bind_front(orientedFor, op));
  if (const Position step = blockStep(op); !op.getLhs().getType().getElementType().isF32())
    threads = {{1, 0}, {2, 0}, {4, 0}, step, {2 * step.row, 2 * step.column}};
  if (op.getByWave())
    llvm::append_range(threads, operandWaves(op, target.wavesPerProduct));
  return {op.getRhs().getType(), offsetOfRhs(op), threads};
}

void WaveLowering::lower(tile::PreloadOp op) {
  for (Operation* user : op.getInput().getUsers()) {
    auto product = dyn_cast<tile::MatmulOp>(user);
    if (!product)
      continue;
    SharedAddresses addresses = addressesOfFragments(product);
    Blocks& blocks = preloaded[product];
    for (int depth = 0; depth < product.getLhs().getType().getColumns(); depth += blockSize)
      for (int column = 0; column < product.getType().getColumns(); column += blockSize)
        if (const Position at =
                orientedFor(product, {column, static_cast<int>(product.getFirstDepth()) + depth});
            !blocks.contains({at.row, at.column}))
          loadBlocks(product, addresses, at, blocks);
  }
}

void WaveLowering::lowerInFragments(tile::MatmulOp op) {
  const LaneTile lhs = tileOf(op.getLhs());
  const Type element = lhs.type.getElementType();
  const MatrixInstruction& instruction = instructionFor(element);
  auto oriented = [&](Position position) { return orientedFor(op, position); };
  SharedAddresses addresses = addressesOfFragments(op);
  Blocks blocks = preloaded.lookup(op);
  auto operandAt = [&](int column, int depth) {
    Scalars registers;
    if (element.isF32()) {
      addresses.load({oriented({column, depth}), oriented({column, depth + 1})}, registers);
      return registers;
    }
    for (const Position at : {oriented({column, depth}), oriented({column, depth + blockSize})}) {
      if (!blocks.contains({at.row, at.column}))
        loadBlocks(op, addresses, at, blocks);
      registers.push_back(blocks.at({at.row, at.column}));
    }
    return registers;
  };

  LaneTile sums = tileOf(op.getAccumulator());
  const int size = sums.indexOf({0, blockSize});
  for (int depth = 0; depth < lhs.type.getColumns(); depth += instruction.depth) {
    const Scalar left =
        pack(ArrayRef(lhs.registers).slice(lhs.indexOf({0, depth}) / lhs.perRegister(), size));
    for (int column = 0; column < sums.type.getColumns(); column += blockSize) {
      const auto block = llvm::MutableArrayRef(sums.registers).slice(sums.indexOf({0, column}), size);
      const Scalar right = pack(operandAt(column, static_cast<int>(op.getFirstDepth()) + depth));
      llvm::copy(unpack(emit.emit<wave::MatrixOp>(StringRef(instruction.function), left, right, pack(block))),
                 block.begin());
    }
  }
  lowered[op] = sums.registers;
}

} // namespace samebits::passes
