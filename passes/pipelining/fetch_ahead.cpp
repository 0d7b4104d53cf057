// The lowering for targets whose tiles pass through registers. The first of these forms that fits shared
// memory is taken:
//
//   staggered:   two buffers a tile, and barriers around the vector work. Half of the waves start one barrier
//                late, so each SIMD always has one wave in its products and one in its vector work.
//   double:      two buffers a tile, and one barrier a step.
//   alternating: one buffer a tile, refilled during the products that do not read it; two barriers a step.
//   single:      one buffer a tile, refilled between two barriers.
//   serial:      one buffer for all, into which each tile is fetched when it is needed.
//
// A step whose waves share registers has barriers of its own, and few products to hide refills behind. It
// takes the first of these:
//
//   sharing:     what leads has one buffer, refilled during the vector work, and what trails has two.
//   alternating: as above.
//   borrowing:   alternating, with the shares in a buffer that the leading products have finished with.
//
// Such a step is one chain of waits. If it has a compute unit to itself, producers take the refills off that
// chain.

#include "ir/wave.h"
#include "passes/kernel/layouts.h"
#include "passes/pipelining/step.h"

namespace samebits::passes {
namespace {

enum class Form { Staggered, Double, Alternating, Single, Serial, Sharing, Borrowing };

/// What the waves of a loop do. All pass the same number of barriers.
enum class Duty { All, Products, Refills };

struct RefilledRing : Ring {
  int ahead = 0; ///< Step n writes tile n + ahead, and fetches the one after.
  Operation* refillBefore = nullptr;
};

class Pipeline {
public:
  Pipeline(const Target& target, tile::KernelOp kernel, const Step& shape, Duty duty)
      : target(target), duty(duty), kernel(kernel), shape(shape), sweep(shape.sweep), body(*sweep.getBody()),
        emit(sweep), lastLeading(shape.leading.empty() ? nullptr : shape.leading.back()),
        firstTrailing(shape.trailing.empty() ? nullptr : shape.trailing.front()),
        lastShare(shape.shares.empty() ? tile::ShareOp() : shape.shares.back()) {}

  /// Returns the bytes of shared memory that the form takes, which may be too many.
  int chooseForm() {
    int bytes = 0;
    for (const Form candidate : candidates()) {
      form = candidate;
      bytes = placeRings();
      if (bytes <= room())
        break;
    }
    return bytes;
  }

  LogicalResult run() {
    const int bytes = chooseForm();
    if (bytes > room())
      return shape.refuse(bytes, target);
    kernel.setSharedBytes(std::max<int>(static_cast<int>(kernel.getSharedBytes()), bytes));
    build();
    return success();
  }

private:
  int room() { return target.sharedBytes / (kernel.getPaired() && !lastShare ? 2 : 1); }

  SmallVector<Form> candidates() {
    if (!lastLeading || !firstTrailing)
      return {Form::Double, Form::Single, Form::Serial};
    if (lastShare)
      return {Form::Sharing, Form::Alternating, Form::Borrowing};
    if (sweep.getStaggered())
      return {Form::Staggered, Form::Double, Form::Alternating, Form::Single};
    return {Form::Double, Form::Alternating, Form::Single, Form::Serial};
  }

  /// Returns the bytes that they take.
  int placeRings() {
    staged.clear();
    if (form == Form::Serial)
      return placeSerially();
    int end = form == Form::Borrowing ? 0 : shape.placeShares(0);
    for (const Ring& found : shape.streamed) {
      RefilledRing ring{found};
      ring.offset = end;
      ring.bytes = bytesOf(ring);
      if (form != Form::Single)
        scheduleRefill(ring);
      end += ring.depth * ring.bytes;
      staged.push_back(ring);
    }
    if (form != Form::Borrowing)
      return end;
    const RefilledRing* lender =
        llvm::find_if(staged, [&](const RefilledRing& ring) { return ring.refillBefore == firstTrailing; });
    return lender != staged.end() && shape.placeShares(lender->offset) <= lender->offset + lender->bytes
               ? end
               : INT_MAX;
  }

  static int bytesOf(Ring ring) {
    const tile::SharedType type = ring.stage.getType();
    return SharedLayout::of(type).elementCount() * tile::bytesOf(type.getElementType());
  }

  int placeSerially() const {
    int largest = 0;
    for (const Ring& ring : shape.streamed) {
      for (const Ring& other : shape.streamed)
        if (&ring != &other && !ring.lastReader->isBeforeInBlock(other.firstReader) &&
            !other.lastReader->isBeforeInBlock(ring.firstReader))
          return INT_MAX;
      largest = std::max(largest, bytesOf(ring));
    }
    return largest;
  }

  void scheduleRefill(RefilledRing& ring) const {
    const bool onlyLeads = ring.onlyLeads;
    const bool onlyTrails = ring.onlyTrails;
    Operation* firstProduct = lastLeading ? shape.leading.front() : firstTrailing;
    ring.depth = 2;
    ring.ahead = 1;
    ring.refillBefore = onlyTrails ? ring.firstReader : firstProduct;
    if (form == Form::Staggered && !onlyLeads && !onlyTrails) {
      ring.depth = 4; // The late waves may still read the tile before last. Three would need a division.
    } else if ((form == Form::Alternating || lastShare) && (onlyLeads || onlyTrails)) {
      ring.depth = form == Form::Sharing && onlyTrails ? 2 : 1;
      ring.ahead = onlyLeads;
      ring.refillBefore = onlyTrails ? firstProduct : form == Form::Sharing ? lastShare : firstTrailing;
    }
  }

  static Scalar withoutLowest(Scalar bits) { return bits & (bits - 1); }
  /// 0 if there is none, since a tile past the sweep may have no valid position.
  Scalar lowest(Scalar bits) { return emit.emit<math::CountTrailingZerosOp>(bits).i32() & 63; }

  /// Fetches the tile of the lowest of `bits`, or zeros if there is none.
  Value fetch(const Ring& ring, Scalar bits) {
    IRMapping mapping;
    mapping.map(body.getArgument(0), lowest(bits).value());
    auto isKnown = [&](Value x) {
      return x.getType().isIntOrFloat() && (x.getParentBlock() != &body || mapping.contains(x));
    };
    for (Operation& op : llvm::make_range(body.begin(), ring.stage->getIterator()))
      if (op.getNumRegions() == 0 && llvm::all_of(op.getOperands(), isKnown) &&
          llvm::all_of(op.getResultTypes(), [](Type type) { return type.isIntOrFloat(); }))
        emit.clone(op, mapping);

    tile::StageOp stage = ring.stage;
    const Storage storage = storageOf(stage.getType());
    const auto layout = fetchLayout(storage, static_cast<int>(kernel.getWaves()) * target.waveSize,
                                    !stage.getLocate().empty());
    const auto type = tile::RegistersType::get(emit.getContext(), storage.rows, storage.columns,
                                               stage.getStored().value_or(stage.getType().getElementType()),
                                               layout.toAttribute(emit.getContext()));
    const Value rows = choose(ne(bits, 0), emit.wrap(mapping.lookupOrDefault(stage.getRows())), 0);
    auto op = tile::FetchOp::create(emit, type, mapping.lookupOrDefault(stage.getBase()),
                                    mapping.lookupOrDefault(stage.getPitch()), rows,
                                    mapping.lookupOrDefault(stage.getColumns()), ValueRange(), nullptr);
    stage.getLocate().cloneInto(&op.getLocate(), mapping);
    return op;
  }

  /// A tile in fp8 is widened only now, so that nothing waits for its loads any sooner.
  void commit(Value fetched, Value buffer) {
    if (duty == Duty::Products)
      return;
    const tile::RegistersType type = tile::typeOf(fetched);
    if (const Type element = cast<tile::SharedType>(buffer.getType()).getElementType();
        element != type.getElementType())
      fetched =
          tile::ConvertOp::create(emit,
                                  tile::RegistersType::get(emit.getContext(), type.getRows(),
                                                           type.getColumns(), element, type.getLayout()),
                                  fetched);
    tile::CommitOp::create(emit, fetched, buffer);
  }

  /// Writes a fetched tile for the step that is `ring.ahead` after `step`, and fetches the next.
  Value refill(const RefilledRing& ring, Value fetched, Scalar step, Scalar pending) {
    commit(fetched, ring.bufferFor(step + ring.ahead));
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
          commit(tile, ring.bufferFor(emit.i32(0)));
          tile = fetch(ring, withoutLowest(bits));
        }
      barrier();
    }
    const int halfOfThreads = static_cast<int>(kernel.getWaves()) * target.waveSize / 2;
    const Scalar isLate = emit.emit<wave::UniformOp>(emit.emit<wave::ThreadOp>()) >= halfOfThreads;
    if (form == Form::Staggered)
      emit.when(isLate, [&] { barrier(); });

    Values inits(duty == Duty::Refills ? ValueRange() : sweep.getInits());
    if (duty != Duty::Products)
      llvm::append_range(inits, fetched);
    inits.push_back(bits);
    const Values results =
        emit.loop(0, emit.emit<math::CtPopOp>(bits).i32(), 1, inits,
                  [&](Scalar step, ValueRange carried) { return buildStep(step, carried); });
    if (form == Form::Staggered)
      emit.when(!isLate, [&] { barrier(); });
    sweep.replaceAllUsesWith(duty == Duty::Refills
                                 ? Values(sweep.getInits())
                                 : Values(ArrayRef(results).take_front(sweep.getNumResults())));
    sweep.erase();
  }

  Values buildStep(Scalar step, ValueRange carried) {
    const Scalar pending = emit.wrap(carried.back());
    Values fetched(carried.drop_back().take_back(duty == Duty::Products ? 0 : staged.size()));
    IRMapping mapping;
    mapping.map(body.getArgument(0), lowest(pending).value());
    mapping.map(body.getArguments().drop_front(), carried);
    for (const Ring& ring : staged)
      mapping.map(ring.stage->getResult(0), ring.bufferFor(step));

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
      for (auto [ring, tile] : llvm::zip(staged, fetched))
        if (ring.refillBefore == &op)
          tile = refill(ring, tile, step, pending);
      for (const Ring& ring : shape.streamed)
        if (form == Form::Serial && ring.firstReader == &op) {
          const Value buffer = ring.bufferFor(step);
          mapping.map(ring.stage->getResult(0), buffer);
          barrier();
          commit(fetch(ring, pending), buffer);
          barrier();
        }
      if (duty == Duty::Refills && isa<tile::ShareOp>(op))
        barrier();
      if (duty != Duty::Refills && !isa<tile::StageOp>(op))
        emit.clone(op, mapping);
      if (&op == lastLeading && form == Form::Staggered)
        switchPhase(/*toProducts=*/false);
      if (&op == lastLeading && form == Form::Borrowing)
        barrier();
    }
    if (form == Form::Double || form == Form::Alternating || form == Form::Borrowing)
      barrier();

    Values next;
    if (duty != Duty::Refills)
      next = llvm::map_to_vector(body.getTerminator()->getOperands(),
                                 [&](Value x) { return mapping.lookupOrDefault(x); });
    llvm::append_range(next, fetched);
    next.push_back(withoutLowest(pending));
    return next;
  }

  const Target& target;
  Duty duty;
  tile::KernelOp kernel;
  const Step& shape;
  tile::SweepOp sweep;
  Block& body;
  Emitter emit;
  Operation* lastLeading;
  Operation* firstTrailing;
  Operation* lastShare;
  Form form = Form::Single;

  SmallVector<RefilledRing> staged;
};

} // namespace

LogicalResult fetchAhead(const Target& target, tile::KernelOp kernel, const Step& step) {
  Pipeline whole(target, kernel, step, Duty::All);
  if (step.shares.empty() || whole.chooseForm() <= target.sharedBytes / 2)
    return whole.run();
  const Step producers(addProducers(target, kernel, step.sweep));
  if (failed(Pipeline(target, kernel, step, Duty::Products).run()) ||
      failed(Pipeline(target, kernel, producers, Duty::Refills).run()))
    return failure();
  kernel.setWaves(2 * kernel.getWaves());
  kernel.setPaired(false);
  return success();
}

} // namespace samebits::passes
