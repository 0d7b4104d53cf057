// The lowering of the ops that move tiles.

#include "ir/lanes.h"
#include "passes/kernel/layouts.h"
#include "passes/kernel/wave_lowering.h"

#include <numeric>

namespace samebits::passes {
namespace {

/// An offset that no window reaches, so that a load from it gives zero.
constexpr int outsideEveryWindow = INT32_MIN;

/// The pieces in which a lane moves its elements between registers and rows of global memory.
class RowPieces {
public:
  RowPieces(tile::RegistersType type, Scalar thread)
      : elements(elementsOf(type)), elementBytes(tile::bytesOf(type.getElementType())),
        laneRun(columnRunOf(type)), length(std::min(laneRun, tile::vectorBytes / elementBytes)),
        firstRow(RegisterLayout::of(type).rowOf(thread)),
        firstColumn(RegisterLayout::of(type).columnOf(thread)),
        laneColumns(combine(RegisterLayout::of(type).threads, ~0U).column) {}

  struct Piece {
    ArrayRef<Position> elements;
    Scalar row;
    Scalar column;
  };

  SmallVector<Piece> all() const {
    SmallVector<Piece> pieces;
    for (ArrayRef<Position> rest = elements; !rest.empty(); rest = rest.drop_front(length))
      pieces.push_back({rest.take_front(length), firstRow + rest[0].row, firstColumn + rest[0].column});
    return pieces;
  }

  std::map<int, SmallVector<Piece>> byRow() const {
    std::map<int, SmallVector<Piece>> rows;
    for (const Piece& piece : all())
      rows[piece.elements[0].row].push_back(piece);
    return rows;
  }

  /// The constant comes last, to become part of the instruction.
  Scalar addressOf(const Piece& piece, Scalar row) const {
    const Scalar offset = firstColumn * elementBytes;
    return row + (row.type().isInteger(64) ? offset.unsignedI64() : offset) +
           piece.elements[0].column * elementBytes;
  }

  /// Of each piece of one row. `place` is what a `locate` region yields for it.
  Scalars addressesOf(ArrayRef<Piece> row, ArrayRef<Scalar> place) const {
    if (place.size() == 2)
      return llvm::map_to_vector(row, [&](const Piece& piece) { return addressOf(piece, place[0]); });
    const Scalar first = place[0] + (firstColumn / laneRun * (length * elementBytes)).unsignedI64();
    // Left visible, all these addresses would be computed ahead of the sweep, and kept through it.
    auto hidden = [](Scalar half) { return half.emitter().emit<wave::OpaqueOp>(half.i32()).unsignedI64(); };
    Scalars addresses{hidden(first) | hidden(first >> 32) << 32};
    while (addresses.size() < row.size())
      addresses.push_back(addresses.back() + place[2]);
    return addresses;
  }

  Scalar isWithin(const Piece& piece, Scalar columns) const {
    if (const auto known = columns.constant(); known && (piece.elements[0].column | laneColumns) < *known)
      return columns.emitter().boolean(true);
    return piece.column < columns;
  }

  int words() const { return length * elementBytes / 4; }
  Type type() const { return wordsType(firstRow.emitter(), length * elementBytes); }

private:
  SmallVector<Position> elements;
  int elementBytes;
  int laneRun;
  int length;
  Scalar firstRow;
  Scalar firstColumn;
  int laneColumns; ///< The bits of a column that differ between lanes.
};

} // namespace

tile::RegistersType WaveLowering::inLines(tile::RegistersType type) const {
  return withLayout(type, lineLayout(target, type));
}

/// A line of every row at a time. Each wave has rows of its own, so none waits for another.
LaneTile WaveLowering::relaid(const LaneTile& tile, tile::RegistersType type) {
  const Type element = type.getElementType();
  const Storage storage{type.getRows(), lineBytes / tile::bytesOf(element), tile::bytesOf(element)};
  const Bases writers = RegisterLayout::of(tile.type).threads;
  const Bases readers = RegisterLayout::of(type).threads;
  const SharedLayout layout = swizzledLayout(
      target.banks, storage, {{writers, tile::vectorBytes, true}, {readers, tile::vectorBytes, false}});
  const auto buffer = tile::SharedType::get(emit.getContext(), storage.rows, storage.columns, element,
                                            layout.toAttribute(emit.getContext()));
  SharedAddresses writes(buffer, emit.i32(0), writers);
  SharedAddresses reads(buffer, emit.i32(0), readers);
  const RowPieces from(tile.type, thread());
  const RowPieces to(type, thread());
  LaneTile result{type, Scalars(elementsOf(type).size() / tile.perRegister())};
  for (int line = 0; line * storage.columns < type.getColumns(); ++line) {
    auto forPiecesInLine = [&](const RowPieces& pieces,
                               function_ref<void(ArrayRef<Position>, Position)> body) {
      for (const RowPieces::Piece& piece : pieces.all())
        if (const Position first = piece.elements[0]; first.column / storage.columns == line)
          body(piece.elements, {first.row, first.column % storage.columns});
      wave::MeetLanesOp::create(emit);
    };
    forPiecesInLine(from, [&](ArrayRef<Position> elements, Position at) {
      wave::SharedStoreOp::create(emit, writes.at(at).value(), tile.gather(elements).value());
    });
    forPiecesInLine(to, [&](ArrayRef<Position> elements, Position at) {
      result.put(elements[0], emit.emit<wave::SharedLoadOp>(to.type(), reads.at(at)));
    });
  }
  return result;
}

void WaveLowering::lower(tile::LoadOp op) {
  LaneTile tile{op.getByLines() ? inLines(op.getType()) : withLongRuns({op.getType()}).type};
  const RowPieces pieces(tile.type, thread());
  const Scalar zeros = pack(Scalars(pieces.words(), emit.i32(0)));
  tile.registers.resize(elementsOf(tile.type).size() / tile.perRegister());
  const auto rows = pieces.byRow();
  for (const auto& row : llvm::make_second_range(rows)) {
    const Scalars place = call(op.getLocate(), row.front().row);
    const Values loaded = emit.when(place[1], Values(row.size(), zeros), [&] {
      Values words;
      for (auto [piece, address] : llvm::zip_equal(row, pieces.addressesOf(row, place)))
        words.push_back(emit.emit<wave::LoadOp>(pieces.type(), address,
                                                pieces.isWithin(piece, scalarOf(op.getColumns()))));
      return words;
    });
    for (auto [piece, words] : llvm::zip_equal(row, loaded))
      tile.put(piece.elements[0], emit.wrap(words));
  }
  lowered[op] = (op.getByLines() ? relaid(tile, op.getType()) : fromLongRuns(tile, op.getType())).registers;
}

void WaveLowering::lower(tile::StoreOp op) {
  const bool isInRuns = op.getBody()->getTerminator()->getNumOperands() > 2;
  LaneTile tile = tileOf(op.getTile());
  if (!isInRuns)
    tile = op.getByLines() ? relaid(tile, inLines(tile.type)) : withLongRuns(tile, op.getAsHeld());
  // Left visible, the rows' numbers would be shared with a load's, and kept through the sweep between.
  const RowPieces pieces(tile.type, op.getByLines() ? emit.emit<wave::OpaqueOp>(thread()) : thread());
  const auto rows = pieces.byRow();
  for (const auto& row : llvm::make_second_range(rows)) {
    const Scalars place = call(op.getLocate(), row.front().row);
    emit.when(place[1], [&] {
      for (auto [piece, address] : llvm::zip_equal(row, pieces.addressesOf(row, place)))
        emit.when(pieces.isWithin(piece, scalarOf(op.getColumns())),
                  [&] { wave::StoreOp::create(emit, address.value(), tile.gather(piece.elements).value()); });
    });
  }
}

/// Locating a row is costly, so each lane locates one of the wave's rows, and the lanes trade the results.
std::map<int, Scalar> WaveLowering::locateRows(const RegisterLayout& layout, Scalar thread,
                                               function_ref<Scalar(Scalar)> locate) const {
  // The bits of a lane's number that choose no row are free to stand for those of an element's.
  RegisterLayout locating = layout;
  SmallVector<int> rowBits;
  SmallVector<int> laneBits;
  for (const Position base : layout.elements) {
    Position* const lanesEnd = locating.threads.begin() + llvm::Log2_32(target.waveSize);
    Position* const free =
        std::find_if(locating.threads.begin(), lanesEnd, [](Position each) { return each.row == 0; });
    if (base.row == 0 || free == lanesEnd)
      continue;
    *free = base;
    rowBits.push_back(base.row);
    laneBits.push_back(1 << (free - locating.threads.begin()));
  }
  const int tradedRows = std::reduce(rowBits.begin(), rowBits.end());
  const Scalar firstLane = thread & (target.waveSize - 1 - std::reduce(laneBits.begin(), laneBits.end()));

  std::map<int, Scalar> located;
  std::map<int, Scalar> addresses;
  for (const unsigned index : llvm::seq(1U << layout.elements.size())) {
    const Position element = combine(layout.elements, index);
    if (addresses.contains(element.row))
      continue;
    Scalar& own = located[element.row & ~tradedRows];
    if (!own.isSet())
      own = locate(locating.rowOf(thread) + (element.row & ~tradedRows));
    int lane = 0;
    for (auto [rowBit, laneBit] : llvm::zip_equal(rowBits, laneBits))
      lane |= element.row & rowBit ? laneBit : 0;
    addresses[element.row] = tradedRows == 0 ? own : fromLane(own, firstLane + lane);
  }
  return addresses;
}

void WaveLowering::lower(tile::FetchOp op) {
  const RowPieces pieces(op.getType(), thread());
  const Scalar pitch = scalarOf(op.getPitch());
  std::map<int, Scalar> addresses;
  if (!op.getLocate().empty())
    addresses = locateRows(RegisterLayout::of(op.getType()), thread(), [&](Scalar row) {
      const Scalars place = call(op.getLocate(), row);
      return choose(place[1] && row < scalarOf(op.getRows()), place[0], emit.emit<wave::ZeroRowOp>());
    });
  Scalars registers;
  for (const RowPieces::Piece& piece : pieces.all()) {
    const Scalar isInRow = pieces.isWithin(piece, scalarOf(op.getColumns()));
    Scalar words;
    if (addresses.empty()) {
      words = emit.emit<wave::WindowLoadOp>(
          pieces.type(), scalarOf(op.getBase()), scalarOf(op.getRows()) * pitch,
          choose(isInRow, pieces.addressOf(piece, piece.row * pitch), outsideEveryWindow));
    } else {
      const Scalar row = addresses.at(piece.elements[0].row);
      words = emit.emit<wave::LoadOp>(pieces.type(), pieces.addressOf(piece, row), isInRow);
    }
    appendWords(registers, op.getType().getElementType(), words);
  }
  lowered[op] = registers;
}

void WaveLowering::lower(tile::BufferOp op) {
  lowered[op] = {scalarOf(op.getOffset())};
}

void WaveLowering::lower(tile::CommitOp op) {
  const LaneTile tile = tileOf(op.getTile());
  const RegisterLayout layout = RegisterLayout::of(tile.type);
  const tile::SharedType buffer = op.getBuffer().getType();
  const Bases run =
      longestRun(SharedLayout::of(buffer), layout.elements, tile::bytesOf(buffer.getElementType()));
  const Position last = combine(run, ~0U);
  SharedAddresses addresses(buffer, scalarOf(op.getBuffer()), layout.threads);
  for (const Position first : elementsOf(tile.type)) {
    if ((first.row & last.row) != 0 || (first.column & last.column) != 0)
      continue;
    const auto positions =
        llvm::map_to_vector(llvm::seq(1U << run.size()), [&](unsigned i) { return first ^ combine(run, i); });
    wave::SharedStoreOp::create(emit, addresses.at(first).value(), tile.gather(positions).value());
  }
}

void WaveLowering::lower(tile::ColumnOp op) {
  const Bases threads =
      llvm::map_to_vector(RegisterLayout::of(op.getType()).threads, std::mem_fn(&Position::transposed));
  const auto positions = llvm::map_to_vector(elementsOf(op.getType()), [&](Position position) {
    return Position{position.column, static_cast<int>(op.getColumn())};
  });
  Scalars registers;
  SharedAddresses(op.getInput().getType(), scalarOf(op.getInput()), threads).load(positions, registers);
  lowered[op] = registers;
}

void WaveLowering::lower(tile::AnyInColumnOp op) {
  const tile::SharedType type = op.getInput().getType();
  const int perLane = std::max(type.getRows() / target.waveSize, 1);
  Bases lanes;
  for (int row = perLane; row < type.getRows(); row *= 2)
    lanes.push_back({row, 0});
  const auto positions = llvm::map_to_vector(
      llvm::seq(perLane), [&](int row) { return Position{row, static_cast<int>(op.getColumn())}; });
  Scalars elements;
  SharedAddresses(type, scalarOf(op.getInput()), lanes).load(positions, elements);
  Scalar any = emit.boolean(false);
  for (const Scalar element : elements)
    any = any || ne(element, 0);
  lowered[op] = {ne(ballot(any), 0)};
}

} // namespace samebits::passes
