// Turns each sweep into a loop that fetches tiles ahead of their use, and places its buffers and barriers.
// No arithmetic moves, so the choice among the forms changes no bit. A step is the leading products, vector
// work, and the trailing products. The first of these forms that fits shared memory is taken:
//
//   staggered:   two buffers a tile, and barriers around the vector work. Half of the waves start one barrier
//                late, so each SIMD always has one wave in its products and one in its vector work.
//   double:      two buffers a tile, and one barrier a step.
//   alternating: one buffer a tile, refilled during the products that do not read it; two barriers a step.
//   single:      one buffer a tile, refilled between two barriers.
//
// A step whose waves share registers has barriers of its own, and few products to hide refills behind. It
// takes the first of these:
//
//   sharing:     what leads has one buffer, refilled during the vector work, and what trails has two.
//   alternating: as above.
//   borrowing:   alternating, with the shares in a buffer that the leading products have finished with.

#include "ir/module.h"
#include "ir/wave.h"
#include "passes/kernel/layouts.h"
#include "passes/passes.h"
#include "passes/target_of.h"

namespace samebits::passes {
namespace {

enum class Form { Staggered, Double, Alternating, Single, Sharing, Borrowing };

/// The buffers of one shared tile.
struct Ring {
  Operation* writer = nullptr;
  int offset = 0;
  int bytes = 0;
  int depth = 1;
  int ahead = 0; ///< Step n writes tile n + ahead, and fetches the one after.
  Operation* refillBefore = nullptr;

  tile::SharedType type() const { return cast<tile::SharedType>(writer->getResult(0).getType()); }
};

class Pipeline {
public:
  Pipeline(const Target& target, tile::KernelOp kernel, tile::SweepOp sweep)
      : target(target), kernel(kernel), sweep(sweep), body(*sweep.getBody()), emit(sweep) {
    // The leading products take an operand that stays in registers; the trailing ones, one made in the step.
    for (tile::MatmulOp product : body.getOps<tile::MatmulOp>()) {
      if (firstTrailing)
        break;
      (product.getLhs().getParentBlock() == &body ? firstTrailing : lastLeading) = product;
    }
    for (const tile::ShareOp share : body.getOps<tile::ShareOp>())
      lastShare = share;
  }

  LogicalResult run() {
    for (const Form candidate : candidates()) {
      form = candidate;
      const int bytes = placeRings();
      if (bytes > target.sharedBytes / (kernel.getPaired() && !lastShare ? 2 : 1))
        continue;
      kernel.setSharedBytes(std::max<int>(static_cast<int>(kernel.getSharedBytes()), bytes));
      build();
      return success();
    }
    return sweep.emitError() << "the tiles of one step take " << placeRings()
                             << " bytes of shared memory, and " << target.name << " has "
                             << target.sharedBytes;
  }

private:
  SmallVector<Form> candidates() {
    if (!lastLeading || !firstTrailing)
      return {Form::Double, Form::Single};
    if (lastShare)
      return {Form::Sharing, Form::Alternating, Form::Borrowing};
    if (sweep.getStaggered())
      return {Form::Staggered, Form::Double, Form::Alternating, Form::Single};
    return {Form::Double, Form::Alternating, Form::Single};
  }

  /// Returns the bytes that they take.
  int placeRings() {
    staged.clear();
    int end = form == Form::Borrowing ? 0 : placeShares(0);
    for (Operation& op : body) {
      if (!isa<tile::StageOp>(op))
        continue;
      Ring ring{&op, end};
      ring.bytes = SharedLayout::of(ring.type()).elementCount() * tile::bytesOf(ring.type().getElementType());
      if (form != Form::Single)
        scheduleRefill(ring);
      end += ring.depth * ring.bytes;
      staged.push_back(ring);
    }
    if (form != Form::Borrowing)
      return end;
    const Ring* lender =
        llvm::find_if(staged, [&](const Ring& ring) { return ring.refillBefore == firstTrailing; });
    return lender != staged.end() && placeShares(lender->offset) <= lender->offset + lender->bytes ? end
                                                                                                   : INT_MAX;
  }

  /// Returns where they end.
  int placeShares(int offset) {
    for (tile::ShareOp share : body.getOps<tile::ShareOp>()) {
      share.setOffset(offset);
      offset += sharedBytesOf(share, static_cast<int>(kernel.getWaves()) * target.waveSize);
    }
    return offset;
  }

  void scheduleRefill(Ring& ring) const {
    auto readers = llvm::to_vector(ring.writer->getUsers());
    llvm::sort(readers, [](Operation* a, Operation* b) { return a->isBeforeInBlock(b); });
    const bool onlyLeads = lastLeading && !lastLeading->isBeforeInBlock(readers.back());
    const bool onlyTrails = firstTrailing && !readers.front()->isBeforeInBlock(firstTrailing);
    Operation* firstProduct = *body.getOps<tile::MatmulOp>().begin();
    ring.depth = 2;
    ring.ahead = 1;
    ring.refillBefore = onlyTrails ? readers.front() : firstProduct;
    if (form == Form::Staggered && !onlyLeads && !onlyTrails) {
      ring.depth = 4; // The late waves may still read the tile before last. Three would need a division.
    } else if ((form == Form::Alternating || lastShare) && (onlyLeads || onlyTrails)) {
      ring.depth = form == Form::Sharing && onlyTrails ? 2 : 1;
      ring.ahead = onlyLeads;
      ring.refillBefore = onlyTrails ? firstProduct : form == Form::Sharing ? lastShare : firstTrailing;
    }
  }

  Value bufferOf(const Ring& ring, Scalar step) {
    return tile::BufferOp::create(emit, ring.type(), (step % ring.depth * ring.bytes + ring.offset).value());
  }

  static Scalar withoutLowest(Scalar bits) { return bits & (bits - 1); }
  /// 0 if there is none, since a tile past the sweep may have no valid position.
  Scalar lowest(Scalar bits) { return emit.emit<math::CountTrailingZerosOp>(bits).i32() & 63; }

  /// Fetches the tile of the lowest of `bits`, or zeros if there is none.
  Value fetch(const Ring& ring, Scalar bits) {
    IRMapping mapping;
    mapping.map(body.getArgument(0), lowest(bits).value());
    auto isScalar = [](Type type) { return type.isIntOrFloat(); };
    for (Operation& op : llvm::make_range(body.begin(), ring.writer->getIterator()))
      if (op.getNumRegions() == 0 && llvm::all_of(op.getOperandTypes(), isScalar) &&
          llvm::all_of(op.getResultTypes(), isScalar))
        emit.clone(op, mapping);

    auto stage = cast<tile::StageOp>(ring.writer);
    const Storage storage = storageOf(ring.type());
    const auto layout = fetchLayout(storage, static_cast<int>(kernel.getWaves()) * target.waveSize);
    const auto type =
        tile::RegistersType::get(emit.getContext(), storage.rows, storage.columns,
                                 ring.type().getElementType(), layout.toAttribute(emit.getContext()));
    const Value rows = choose(ne(bits, 0), emit.wrap(mapping.lookupOrDefault(stage.getRows())), 0);
    auto op = tile::FetchOp::create(emit, type, mapping.lookupOrDefault(stage.getBase()),
                                    mapping.lookupOrDefault(stage.getPitch()), rows,
                                    mapping.lookupOrDefault(stage.getColumns()));
    stage.getLocate().cloneInto(&op.getLocate(), mapping);
    return op;
  }

  /// Writes a fetched tile for the step that is `ring.ahead` after `step`, and fetches the next.
  Value refill(const Ring& ring, Value fetched, Scalar step, Scalar pending) {
    tile::CommitOp::create(emit, fetched, bufferOf(ring, step + ring.ahead));
    return fetch(ring, ring.ahead ? withoutLowest(withoutLowest(pending)) : withoutLowest(pending));
  }

  void barrier() { wave::BarrierOp::create(emit); }

  /// Ends a phase of the staggered form. The wave that enters its products goes first.
  void switchPhase(bool toProducts) {
    barrier();
    wave::PriorityOp::create(emit, toProducts);
  }

  void build() {
    const Scalar bits = emit.wrap(sweep.getBits());
    Values fetched = llvm::map_to_vector(staged, [&](const Ring& ring) { return fetch(ring, bits); });
    if (form != Form::Single) {
      barrier(); // An earlier sweep may still be reading.
      for (auto [ring, tile] : llvm::zip_equal(staged, fetched))
        if (ring.ahead) {
          tile::CommitOp::create(emit, tile, bufferOf(ring, emit.i32(0)));
          tile = fetch(ring, withoutLowest(bits));
        }
      barrier();
    }
    const int halfOfThreads = static_cast<int>(kernel.getWaves()) * target.waveSize / 2;
    const Scalar isLate = emit.emit<wave::UniformOp>(emit.emit<wave::ThreadOp>()) >= halfOfThreads;
    if (form == Form::Staggered)
      emit.when(isLate, [&] { barrier(); });

    Values inits(sweep.getInits());
    llvm::append_range(inits, fetched);
    inits.push_back(bits);
    const Values results =
        emit.loop(0, emit.emit<math::CtPopOp>(bits).i32(), 1, inits,
                  [&](Scalar step, ValueRange carried) { return buildStep(step, carried); });
    if (form == Form::Staggered)
      emit.when(!isLate, [&] { barrier(); });
    sweep.replaceAllUsesWith(ArrayRef(results).take_front(sweep.getNumResults()));
    sweep.erase();
  }

  Values buildStep(Scalar step, ValueRange carried) {
    const Scalar pending = emit.wrap(carried.back());
    Values fetched(carried.drop_back().take_back(staged.size()));
    IRMapping mapping;
    mapping.map(body.getArgument(0), lowest(pending).value());
    mapping.map(body.getArguments().drop_front(), carried);
    for (const Ring& ring : staged)
      mapping.map(ring.writer->getResult(0), bufferOf(ring, step));

    if (form == Form::Single) {
      barrier();
      for (auto [ring, tile] : llvm::zip_equal(staged, fetched))
        tile = refill(ring, tile, step, pending);
      barrier();
    }
    for (Operation& op : body.without_terminator()) {
      if (&op == firstTrailing && form == Form::Staggered)
        switchPhase(/*toProducts=*/true);
      if (&op == firstTrailing && (form == Form::Alternating || form == Form::Borrowing))
        barrier();
      for (auto [ring, tile] : llvm::zip_equal(staged, fetched))
        if (ring.refillBefore == &op)
          tile = refill(ring, tile, step, pending);
      if (!isa<tile::StageOp>(op))
        emit.clone(op, mapping);
      if (&op == lastLeading && form == Form::Staggered)
        switchPhase(/*toProducts=*/false);
      if (&op == lastLeading && form == Form::Borrowing)
        barrier();
    }
    if (form == Form::Double || form == Form::Alternating || form == Form::Borrowing)
      barrier();

    Values next = llvm::map_to_vector(body.getTerminator()->getOperands(),
                                      [&](Value x) { return mapping.lookupOrDefault(x); });
    llvm::append_range(next, fetched);
    next.push_back(withoutLowest(pending));
    return next;
  }

  const Target& target;
  tile::KernelOp kernel;
  tile::SweepOp sweep;
  Block& body;
  Emitter emit;
  Operation* lastLeading = nullptr;
  Operation* firstTrailing = nullptr;
  Operation* lastShare = nullptr;
  Form form = Form::Single;

  SmallVector<Ring> staged;
};

} // namespace

LogicalResult pipelineSweeps(ModuleOp module) {
  const Target* target = targetOf(module);
  if (!target)
    return failure();
  const mlir::WalkResult result = module.walk([&](tile::SweepOp sweep) {
    return mlir::WalkResult(Pipeline(*target, sweep->getParentOfType<tile::KernelOp>(), sweep).run());
  });
  eraseDeadOps(module);
  return failure(result.wasInterrupted());
}

} // namespace samebits::passes
