#include "passes/pipelining/step.h"

#include "passes/kernel/layouts.h"

namespace samebits::passes {

Value Ring::bufferFor(Scalar use) const {
  return tile::BufferOp::create(use.emitter(), tile::StageOp(stage).getType(), offsetFor(use).value());
}

Step::Step(tile::SweepOp sweep) : sweep(sweep) {
  Block& body = *sweep.getBody();
  auto leads = [&](Operation& product) {
    return trailing.empty() && (product.getOperand(0).getParentBlock() != &body ||
                                product.getOperand(2).getDefiningOp<tile::SplatOp>());
  };
  for (Operation& op : body)
    if (isa<tile::MatmulOp, tile::IssueOp>(op))
      (leads(op) ? leading : trailing).push_back(&op);
  llvm::append_range(shares, body.getOps<tile::ShareOp>());
  sweep->getParentOfType<tile::KernelOp>().walk([&](tile::StageOp stage) {
    Ring ring{.stage = stage};
    if (stage->getBlock() != &body) {
      if (!stage->getParentOfType<tile::SweepOp>())
        resident.push_back(ring);
      return;
    }
    auto readers = llvm::map_to_vector(stage->getUsers(),
                                       [&](Operation* user) { return body.findAncestorOpInBlock(*user); });
    llvm::sort(readers, [](Operation* a, Operation* b) { return a->isBeforeInBlock(b); });
    ring.firstReader = readers.front();
    ring.lastReader = readers.back();
    ring.onlyLeads = !leading.empty() && !leading.back()->isBeforeInBlock(readers.back());
    ring.onlyTrails = !trailing.empty() && !readers.front()->isBeforeInBlock(trailing.front());
    streamed.push_back(ring);
  });
}

int Step::resultRegisters() const {
  size_t count = 0;
  for (Operation* product : llvm::concat<Operation* const>(leading, trailing))
    count += elementsOf(tile::typeOf(product->getResult(0))).size();
  return static_cast<int>(count);
}

int Step::placeShares(int offset) const {
  for (tile::ShareOp share : shares) {
    share.setOffset(offset);
    for (const Value input : share.getInputs())
      offset += bytesOf(tile::typeOf(input));
  }
  return offset;
}

LogicalResult Step::refuse(int bytes, const Target& target) const {
  return sweep->emitError() << "the tiles of a sweep take " << bytes << " bytes of shared memory, and "
                            << target.name << " has " << target.sharedBytes;
}

} // namespace samebits::passes
