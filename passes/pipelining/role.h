#pragma once

#include "ir/wave.h"
#include "passes/pipelining/channels.h"

namespace samebits::passes {

/// Copies a kernel's code for the waves of one role. All roles take the same branches and loops on their
/// way to the sweep, and count the uses of each ring alike, which is how they agree on the buffers.
class Role {
public:
  Role(Emitter& emit, tile::SweepOp sweep, const Channels& channels)
      : emit(emit), sweep(sweep), channels(channels) {}
  virtual ~Role() = default;
  Role(const Role&) = delete;
  Role& operator=(const Role&) = delete;

  /// `code` stands for the body of `kernel`.
  void build(Block& code, tile::KernelOp kernel);

protected:
  /// How often the rings have been filled so far.
  struct Uses {
    Scalar streamed;
    Scalar resident;
  };

  virtual void begin() {}
  virtual void end() {}
  /// Whether the role has the values of this type that loops and branches carry.
  virtual bool carries(Type type) const = 0;
  /// Takes each op that is no stage, and neither is nor holds the sweep.
  virtual void copy(Operation& op) = 0;
  /// Comes before the role takes the op's results from the mailbox.
  virtual void draw(tile::DrawOp /*op*/) {}
  /// Takes a stage's place.
  virtual void acquire(tile::StageOp stage, Scalar use) = 0;
  virtual void copySweep(const Uses& before) = 0;
  /// Follows the last sweep that reads this use of the resident tiles, if there may be another use.
  virtual void leaveResident(Scalar /*use*/) {}

  /// A prefetch ahead of the sweep gains most from the producer's lead.
  bool isForProducer(Operation& op) const { return isa<wave::PrefetchOp>(op) && !sweep->isAncestor(&op); }
  Scalar scalarFor(Value value) const { return emit.wrap(mapping.lookup(value)); }
  Values copiesOf(ValueRange values) const;
  /// The number of steps of the sweep.
  Scalar stepCount() const;
  /// Loops over the bits of the sweep. `step` gets the number of all earlier steps.
  Values forEachStep(Scalar steps, ValueRange inits, function_ref<Values(Scalar use, ValueRange)> step);

  Emitter& emit;
  tile::SweepOp sweep;
  const Channels& channels;
  IRMapping mapping;

private:
  /// Returns what the block yields, and last the uses.
  Values copyBlock(Block& block, Uses uses);
  Uses copyBranch(scf::IfOp branch, const Uses& uses);
  Uses copyLoop(scf::ForOp loop, const Uses& uses);
  Uses copyLoop(scf::WhileOp loop, const Uses& uses);
  Values ownOf(ValueRange values) const;
  Values carried(ValueRange values, const Uses& uses) const;
  Uses receive(ValueRange originals, ValueRange copies);
};

/// One group of waves, which starts every copy to shared memory.
void buildProducer(Emitter& emit, Block& code, tile::KernelOp kernel, tile::SweepOp sweep,
                   const Channels& channels, const Target& target);
/// The groups that take turns at their products, in the order of their numbers. With one, none waits.
struct Turns {
  Scalar group;
  int groups = 1;
};
/// All the others, which compute.
void buildConsumers(Emitter& emit, Block& code, tile::KernelOp kernel, const Step& step,
                    const Channels& channels, Turns turns, const Target& target);

} // namespace samebits::passes
