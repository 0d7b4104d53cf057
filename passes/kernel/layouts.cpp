#include "passes/kernel/layouts.h"

#include <random>

namespace samebits::passes {
namespace {

/// A transposing fetch takes this many rows a thread, to write them as 8 bytes.
constexpr int transposedRows = 4;
constexpr int panelBytes = 64;

void appendRows(Bases& bases, int from, int to) {
  for (int row = from; row < to; row *= 2)
    bases.push_back({row, 0});
}

void appendColumns(Bases& bases, int from, int to) {
  for (int column = from; column < to; column *= 2)
    bases.push_back({0, column});
}

int rowsPerThread(const Storage& storage) {
  return storage.isColumnMajor && storage.elementBytes == 2 ? transposedRows : 1;
}

int rankOf(ArrayRef<int> vectors) {
  SmallVector<int, 8> basis;
  for (int vector : vectors) {
    for (const int pivot : basis)
      vector = std::min(vector, vector ^ pivot);
    if (vector != 0)
      basis.push_back(vector);
  }
  return static_cast<int>(basis.size());
}

const std::vector<int>& phaseOf(const SharedBanks& banks, const SharedAccess& access) {
  if (access.bytes == 16)
    return access.writes ? banks.write16 : banks.read16;
  if (access.bytes == 8)
    return access.writes ? banks.write8 : banks.read8;
  return access.writes ? banks.write4 : banks.read4;
}

} // namespace

RegisterLayout matrixLayout(const Target& target, int waves, int rows, int columns) {
  RegisterLayout layout{Bases(ArrayRef(target.elementBases)), Bases(ArrayRef(target.laneBases))};
  appendColumns(layout.elements, 32, columns);
  appendRows(layout.threads, target.rowsPerWave, waves * target.rowsPerWave);
  // A narrow tile has one column for each lane of a row, or one that they all hold.
  int nextColumn = 1;
  for (Position& base : layout.threads) {
    if (base.column != 0 && columns <= target.lanesPerRow)
      base.column = std::exchange(nextColumn, 2 * nextColumn) % columns;
    base.row %= rows;
  }
  llvm::erase_if(layout.elements, [&](Position base) {
    return base.row >= rows || (base.column != 0 && columns <= target.lanesPerRow);
  });
  return layout;
}

RegisterLayout lineLayout(const Target& target, tile::RegistersType type) {
  const int bytes = tile::bytesOf(type.getElementType());
  const int rowsAtOnce = target.waveSize * tile::vectorBytes / lineBytes;
  RegisterLayout layout;
  appendColumns(layout.elements, 1, tile::vectorBytes / bytes);
  appendColumns(layout.threads, tile::vectorBytes / bytes, lineBytes / bytes);
  appendRows(layout.threads, 1, rowsAtOnce);
  appendRows(layout.elements, rowsAtOnce, target.rowsPerWave);
  appendColumns(layout.elements, lineBytes / bytes, type.getColumns());
  appendRows(layout.threads, target.rowsPerWave, type.getRows());
  return layout;
}

Storage storageFor(tile::StageOp stage, bool isColumnMajor, int threads) {
  const tile::SharedType type = stage.getType();
  const int perWord = 4 / tile::bytesOf(stage.getStored().value_or(type.getElementType()));
  Storage storage{type.getRows(), static_cast<int>(llvm::PowerOf2Ceil(type.getColumns())),
                  tile::bytesOf(type.getElementType()), isColumnMajor};
  storage.columns = std::max(storage.columns, threads * rowsPerThread(storage) * perWord / storage.rows);
  return storage;
}

Storage storageOf(tile::SharedType type) {
  const SharedLayout layout = SharedLayout::of(type);
  return {1 << layout.rows.size(), 1 << layout.columns.size(), tile::bytesOf(type.getElementType()),
          layout.rows.front() == 1};
}

RegisterLayout fetchLayout(const Storage& storage, int threads, bool locatesRows) {
  const int rows = rowsPerThread(storage);
  const int run =
      std::min(tile::vectorBytes / storage.elementBytes, storage.rows * storage.columns / threads / rows);
  Bases rest;
  appendColumns(rest, run, storage.columns);
  const size_t firstRow = rest.size();
  appendRows(rest, rows, storage.rows);
  // The lanes that write together reach all banks only with two rows among them: two rows of a panel, or
  // both halves of a transposed piece.
  const size_t lanesBefore = rows > 1 ? 3 : llvm::Log2_32(panelBytes / storage.elementBytes / run);
  if (firstRow > lanesBefore)
    std::rotate(rest.begin() + lanesBefore, rest.begin() + firstRow, rest.begin() + firstRow + 1);
  // Each row costs a thread an address, so it rather takes several lines of one.
  if (locatesRows) {
    llvm::erase_if(rest, [&](Position base) { return base.column * storage.elementBytes >= lineBytes; });
    appendColumns(rest, lineBytes / storage.elementBytes, storage.columns);
  }

  RegisterLayout layout;
  appendColumns(layout.elements, 1, run);
  appendRows(layout.elements, 1, rows);
  layout.threads.assign(rest.begin(), rest.begin() + llvm::Log2_32(threads));
  layout.elements.append(rest.begin() + layout.threads.size(), rest.end());
  return layout;
}

bool needsColumnMajor(const Target& target, tile::MatmulOp op) {
  return op.getByRows() && !op.getRhs().getType().getElementType().isF32() && !target.transposesOnRead;
}

bool readsTransposed(const Target& target, tile::MatmulOp op) {
  return op.getByRows() && !op.getRhs().getType().getElementType().isF32() && target.transposesOnRead;
}

Bases operandLanes(const Target& target, tile::MatmulOp op) {
  Bases lanes(ArrayRef(target.operandLaneBases));
  // Of sixteen lanes, lane 4i + j points at the elements that lanes 4j to 4j + 3 get for depth i.
  if (readsTransposed(target, op))
    lanes = {lanes[2], lanes[3], {0, 1}, {0, 2}, lanes[4], lanes[5]};
  if (op.getByRows())
    llvm::transform(lanes, lanes.begin(), std::mem_fn(&Position::transposed));
  return lanes;
}

Bases operandWaves(tile::MatmulOp op, int waves) {
  const Storage storage = storageOf(op.getRhs().getType());
  Bases bases;
  for (int wave = 1; wave < waves; wave *= 2) {
    const int column = wave * op.getType().getColumns();
    bases.push_back(op.getByRows() ? Position{0, column % storage.columns}
                                   : Position{column % storage.rows, 0});
  }
  return bases;
}

int bytesOf(tile::RegistersType type) {
  return type.getRows() * type.getColumns() * tile::bytesOf(type.getElementType());
}

int broadcastBytesOf(const Target& target, tile::RegistersType type) {
  return bytesOf(type) / type.getRows() * target.wavesPerProduct * target.rowsPerWave;
}

/// Tiles are stored in panels of 64 bytes across. Steps from panel to panel then touch no bank bit, so one
/// address register serves them all.
SharedLayout plainLayout(const Storage& storage) {
  const int across = storage.isColumnMajor ? storage.rows : storage.columns;
  const int along = storage.isColumnMajor ? storage.columns : storage.rows;
  const int panel = std::min(across, panelBytes / storage.elementBytes);
  SharedLayout layout;
  for (int step = 1; step < across; step *= 2)
    layout.columns.push_back(step < panel ? step : step * along);
  for (int step = 1; step < along; step *= 2)
    layout.rows.push_back(step * panel);
  if (storage.isColumnMajor)
    std::swap(layout.rows, layout.columns);
  return layout;
}

int conflictDegree(const SharedBanks& banks, const SharedLayout& layout, int elementBytes,
                   const SharedAccess& access) {
  const int width = std::max(access.bytes, 4);
  const int slots = (access.writes ? banks.writeBanks : banks.readBanks) * 4 / width;
  SmallVector<int, 8> addresses;
  SmallVector<int, 8> banksHit;
  for (const int lane : phaseOf(banks, access)) {
    addresses.push_back(layout.offsetOf(combine(access.lanes, lane)) * elementBytes / width);
    banksHit.push_back(addresses.back() % slots);
  }
  return 1 << (rankOf(addresses) - rankOf(banksHit));
}

SharedLayout swizzledLayout(const SharedBanks& banks, const Storage& storage,
                            ArrayRef<SharedAccess> accesses) {
  const int piece = tile::vectorBytes / storage.elementBytes;
  const int bankSpan = banks.readBanks * 4 / storage.elementBytes;
  auto conflictsOf = [&](const SharedLayout& layout) {
    int conflicts = 0;
    for (const SharedAccess& access : accesses)
      conflicts +=
          (conflictDegree(banks, layout, storage.elementBytes, access) - 1) * (access.writes ? 1 : 4);
    return conflicts;
  };

  // A random walk over swizzles that never gets worse. A base may only flip bits below its own, which
  // keeps the layout one to one. The generator's sequence is fixed by the C++ standard.
  SharedLayout best = plainLayout(storage);
  const auto bases = llvm::to_vector(llvm::make_pointer_range(llvm::concat<int>(best.rows, best.columns)));
  const auto plainBases = llvm::to_vector(llvm::concat<int>(best.rows, best.columns));
  int fewest = conflictsOf(best);
  auto tryBase = [&](size_t index, int value) {
    const int before = std::exchange(*bases[index], value);
    if (const int conflicts = conflictsOf(best); conflicts <= fewest)
      fewest = conflicts;
    else
      *bases[index] = before;
  };
  std::minstd_rand random; // NOLINT(bugprone-random-generator-seed): the same swizzle every time
  for (int attempt = 0; attempt < 4000 && fewest > 0; ++attempt) {
    const size_t index = random() % bases.size();
    const int own = plainBases[index];
    tryBase(index, own ^ (static_cast<int>(random() >> 8) & (std::min(own, bankSpan) - 1) & -piece));
  }
  // Each flipped bit can cost an address register, so drop those that do nothing.
  for (size_t index = 0; index < bases.size(); ++index)
    for (int bit = piece; bit < plainBases[index]; bit *= 2)
      tryBase(index, *bases[index] & ~bit);
  return best;
}

} // namespace samebits::passes
