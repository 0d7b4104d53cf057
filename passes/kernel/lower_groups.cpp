// The lowering of copies and products on a target whose waves work in groups.

#include "ir/wave.h"
#include "passes/kernel/panels.h"
#include "passes/kernel/wave_lowering.h"

namespace samebits::passes {

namespace {

/// How one group of waves shares the copy of a tile. Neighbouring lanes take the pieces of one row of a
/// panel, and further lanes further rows.
struct CopyingThreads {
  CopyingThreads(const Target& target, tile::SharedType type, bool isNarrow) {
    if (const int elementBytes = tile::bytesOf(type.getElementType());
        SharedLayout::of(type).columns.front() == 1) {
      piece = (isNarrow ? 2 : 1) * tile::vectorBytes / elementBytes;
      across = panelWidth / elementBytes;
    } else {
      across = type.getColumns();
    }
    const int threads = target.wavesPerProduct * target.waveSize;
    rowsAtOnce = threads * piece / across;
    for (int column = piece; column < across; column *= 2)
      layout.threads.push_back({0, column});
    for (int row = 1; row < rowsAtOnce; row *= 2)
      layout.threads.push_back({row, 0});
    for (int row = rowsAtOnce; row < type.getRows(); row *= 2)
      layout.elements.push_back({row, 0});
    destinations = layout.threads;
    // Narrow pieces stay side by side, in one half of the panel; odd rows take the other, for the banks'
    // sake.
    if (isNarrow)
      for (Position& base : destinations)
        base.column = base.row == 1 ? across / 2 : base.column / tile::bytesOf(type.getElementType());
  }

  int piece = 1; ///< In elements, as is `across`.
  int across = 0;
  int rowsAtOnce = 0;
  RegisterLayout layout;
  Bases destinations;
};

} // namespace

void WaveLowering::lower(tile::CopyOp op) {
  const tile::SharedType type = op.getBuffer().getType();
  const int elementBytes = op.getNarrow() ? 1 : tile::bytesOf(type.getElementType());
  const auto [piece, across, rowsAtOnce, layout, destinations] = CopyingThreads(target, type, op.getNarrow());
  // A copy in a branch is rare, and what it needs should not be computed ahead and kept.
  Scalar own = thread();
  if (isa<scf::IfOp>(op->getParentOp()))
    own = unpack(emit.emit<wave::SettleOp>(pack({own, own})))[0];
  const Scalar firstRow = layout.rowOf(own);
  const Scalar firstColumn = layout.columnOf(own);
  const Scalar pitch = scalarOf(op.getPitch());
  const Scalar columns = scalarOf(op.getColumns());

  const Scalar rows = scalarOf(op.getRows());
  std::map<int, Scalar> located; // A missing row has address 0.
  if (!op.getLocate().empty())
    located = locateRows(layout, own, [&](Scalar row) {
      const Scalars place = call(op.getLocate(), row);
      return choose(place[1] && row < rows, place[0], 0);
    });

  const Scalar rowsLeft = rows - firstRow;
  Scalar next = scalarOf(op.getBase()) + (firstRow * pitch + firstColumn * elementBytes).unsignedI64();
  SharedAddresses addresses(type, scalarOf(op.getBuffer()), destinations);
  for (int row = 0; row < type.getRows(); row += rowsAtOnce) {
    const Scalar address = located.empty() ? std::exchange(next, next + (pitch * rowsAtOnce).unsignedI64())
                                           : located.at(row) + (firstColumn * elementBytes).unsignedI64();
    const Scalar exists = located.empty() ? rowsLeft > row : ne(located.at(row), 0);
    for (int column = 0; column < type.getColumns(); column += across) {
      const bool isWhole = columns.constant().value_or(0) >= column + across;
      const Scalar guard = isWhole ? exists : exists && firstColumn + column < columns;
      wave::CopyOp::create(emit, addresses.at({row, column}).value(),
                           (address + column * elementBytes).value(), guard.value(), piece * elementBytes);
    }
  }
}

void WaveLowering::lower(tile::WidenOp op) {
  const tile::SharedType type = op.getBuffer().getType();
  const auto [piece, across, rowsAtOnce, layout, destinations] =
      CopyingThreads(target, type, /*isNarrow=*/true);
  SharedAddresses addresses(type, scalarOf(op.getBuffer()), layout.threads);
  SharedAddresses narrow(type, scalarOf(op.getBuffer()), destinations);
  for (int row = 0; row < type.getRows(); row += rowsAtOnce) {
    SmallVector<std::pair<int, Scalar>> pieces;
    for (int column = 0; column < type.getColumns(); column += across)
      pieces.emplace_back(column,
                          emit.emit<wave::SharedLoadOp>(wordsType(emit, piece), narrow.at({row, column})));
    wave::MeetLanesOp::create(emit); // The lanes of a row write over each other's pieces.
    for (const auto& [column, words] : pieces) {
      const Scalars wide = widenWords(op.getStored(), type.getElementType(), unpack(words));
      for (const int half : {0, 1})
        wave::SharedStoreOp::create(
            emit, addresses.at({row, column + half * piece / 2}).value(),
            pack(ArrayRef(wide).slice(half * wide.size() / 2, wide.size() / 2)).value());
    }
  }
}

static bool hasShortRuns(tile::RegistersType type) {
  return LaneTile{type}.perRegister() == 2 && columnRunOf(type) == 2;
}

/// The same elements in each lane, in another order.
static LaneTile reordered(const LaneTile& tile, tile::RegistersType type) {
  LaneTile result{type};
  for (const auto [index, position] : llvm::enumerate(elementsOf(type)))
    if (index % 2 == 0 && !tile.registers.empty())
      result.registers.push_back(tile.at(position));
  return result;
}

/// Each round exchanges the meaning of one bit of the lane's number with one of the register's, so doing it
/// twice undoes it. A tile without registers only gets its new type.
LaneTile WaveLowering::exchanged(LaneTile tile) {
  RegisterLayout layout = RegisterLayout::of(tile.type);
  const size_t firstBit =
      llvm::find(target.elementBases, Position{0, 2 * target.lanesPerRow}) - target.elementBases.begin();
  for (int lanes = 1; lanes < target.lanesPerRow; lanes *= 2) {
    const size_t bit = (lanes << firstBit) / 2;
    for (size_t index = 0; index < tile.registers.size(); ++index) {
      if (index & bit)
        continue;
      const Scalar isUpper = ne(thread() & lanes, 0);
      Scalar& low = tile.registers[index];
      Scalar& high = tile.registers[index | bit];
      const Scalar sent = choose(isUpper, low, high).bitcast(emit.getF32Type());
      const Scalar received = emit.emit<wave::ExchangeOp>(sent, uint32_t(lanes)).bitcast(low.type());
      low = choose(isUpper, received, low);
      high = choose(isUpper, high, received);
    }
    std::swap(layout.threads[llvm::Log2_32(lanes)], layout.elements[llvm::Log2_64(2 * bit)]);
  }
  tile.type = withLayout(tile.type, layout);
  return tile;
}

LaneTile WaveLowering::withLongRuns(LaneTile tile, bool asHeld) {
  if (!hasShortRuns(tile.type))
    return tile;
  tile = asHeld ? LaneTile{exchanged({tile.type}).type, tile.registers} : exchanged(tile);
  RegisterLayout layout = RegisterLayout::of(tile.type);
  llvm::sort(layout.elements, [](Position a, Position b) {
    auto rank = [](Position base) { return base.row != 0 ? tile::vectorBytes : base.column; };
    return rank(a) < rank(b);
  });
  return reordered(tile, withLayout(tile.type, layout));
}

LaneTile WaveLowering::fromLongRuns(const LaneTile& tile, tile::RegistersType type) {
  return hasShortRuns(type) ? exchanged(reordered(tile, exchanged({type}).type)) : tile;
}

void WaveLowering::lower(tile::SettleOp op) {
  if (target.multipliesAsynchronously) {
    lowered[op] = unpack(emit.emit<wave::SettleOp>(pack(lowered.at(op.getInput()))));
    return;
  }
  unflatten(op.getTile(), llvm::map_to_vector(flatten(op.getInput()), [&](Value carrier) {
              return emit.emit<wave::SettleOp>(carrier).value();
            }));
}

void WaveLowering::lower(tile::HalfwayOp op) {
  const Scalars& last = lowered.at(op.getLast());
  wave::NeedOp::create(emit, last.front().value(), last.back().value());
  lowered[op] = Scalars(lowered.at(op.getInput()));
}

static bool isZero(Value tile) {
  auto splat = tile.getDefiningOp<tile::SplatOp>();
  return splat && mlir::matchPattern(splat.getValue(), mlir::m_PosZeroFloat());
}

void WaveLowering::lower(tile::IssueOp op) {
  const tile::SharedType rhs = op.getRhs().getType();
  const bool isF16 = rhs.getElementType().isF16();
  const int step = instructionFor(rhs.getElementType()).depth;
  auto describe = [&](tile::SharedType type, Scalar offset) {
    return emit.emit<wave::DescribeOp>(offset, uint32_t(type.getRows() * panelWidth));
  };
  auto advance = [](tile::SharedType type, Scalar description, Position to) {
    return description +
           SharedLayout::of(type).offsetOf(to) * tile::bytesOf(type.getElementType()) / tile::vectorBytes;
  };

  const auto sharedLhs = dyn_cast<tile::SharedType>(op.getLhs().getType());
  Scalar left;
  if (sharedLhs) {
    const Scalar group = emit.emit<wave::UniformOp>(thread() / (target.wavesPerProduct * target.waveSize));
    // A group's part is some rows of each panel or, transposed, one whole panel.
    const int rows = op.getLhsByRows() ? sharedLhs.getRows() : target.wavesPerProduct * target.rowsPerWave;
    left = describe(sharedLhs, scalarOf(op.getLhs()));
    if (op.getLhsByRows() || sharedLhs.getRows() > rows)
      left = left + group * (rows * panelWidth / tile::vectorBytes);
  }
  auto lhsAt = [&](int depth) {
    if (sharedLhs)
      return advance(sharedLhs, left, op.getLhsByRows() ? Position{depth, 0} : Position{0, depth});
    const LaneTile lhs = tileOf(op.getLhs());
    return pack(ArrayRef(lhs.registers).slice(lhs.indexOf({0, depth}) / 2, lhs.indexOf({0, 16}) / 2));
  };

  const int depths = !sharedLhs          ? tile::typeOf(op.getLhs()).getColumns()
                     : op.getLhsByRows() ? sharedLhs.getRows()
                                         : sharedLhs.getColumns();
  const Scalar right = describe(rhs, offsetOfRhs(op));
  Scalar sums = pack(lowered.at(op.getAccumulator()));
  wave::BeginProductOp::create(emit);
  for (int depth = 0; depth < depths; depth += step) {
    const Position inRhs{0, static_cast<int>(op.getFirstDepth()) + depth};
    sums = emit.emit<wave::GroupMatrixOp>(
        lhsAt(depth), advance(rhs, right, op.getByRows() ? inRhs.transposed() : inRhs), sums,
        uint32_t(depth > 0 || !isZero(op.getAccumulator())), uint32_t(op.getByRows()), uint32_t(isF16),
        uint32_t(op.getLhsByRows()));
  }
  wave::EndProductOp::create(emit);
  lowered[op] = unpack(sums);
}

} // namespace samebits::passes
