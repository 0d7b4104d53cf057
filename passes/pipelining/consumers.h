#pragma once

#include "passes/pipelining/role.h"

namespace samebits::passes {

/// What the two orders of a consumer's step have in common. Groups take turns at their runs of products:
/// while one has the matrix unit, the others do their vector work.
class Consumers : public Role {
public:
  Consumers(Emitter& emit, const Step& step, const Channels& channels, Turns turns, const Target& target);

protected:
  /// `first` counts the steps of earlier sweeps. Returns the results of this one.
  virtual Values copySteps(Scalar first) = 0;

  void copy(Operation& op) override;
  void takeTurn();
  void giveTurn();
  void awaitTiles(const Channel& channel, Scalar use);
  void mapBuffers(const Channel& channel, Scalar use);
  void release(const Channel& channel, Scalar use, Scalar guard);
  void settle(Value original);
  Values settledInits();
  /// Whether a trailing product runs on into the next step, with the carried tile of this number.
  bool isAccumulator(size_t carried) const;

  Block& body;
  Turns turns;
  // Those that are asynchronous.
  SmallVector<tile::IssueOp> leading;
  SmallVector<tile::IssueOp> trailing;

private:
  bool carries(Type /*type*/) const override { return true; }
  void begin() override;
  void end() override;
  /// The wait for a resident tile is left to the sweep, so that classifying its tiles hides some of it.
  void acquire(tile::StageOp /*stage*/, Scalar /*use*/) override {}
  void leaveResident(Scalar use) override;
  void copySweep(const Uses& before) override;

  int waveSize;
};

/// A step's products are issued in the order in which they stand.
std::unique_ptr<Consumers> consumersInOrder(Emitter& emit, const Step& step, const Channels& channels,
                                            Turns turns, const Target& target);
/// Its one trailing product follows the one leading product of the next step.
std::unique_ptr<Consumers> laggingConsumers(Emitter& emit, const Step& step, const Channels& channels,
                                            Turns turns, const Target& target);

} // namespace samebits::passes
