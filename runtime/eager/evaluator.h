#pragma once

#include "runtime/eager/frame.h"
#include "runtime/eager/lane_ops.h"
#include "runtime/eager/scattered_sums.h"

namespace samebits::eager {

/// Interprets an expression at up to `laneCount` positions at once, along which one variable counts up.
/// A node is computed once if it is the same in all lanes, and again only when a variable of its own changes.
///
/// A variable is a ModVariable or the axis of an index.
class Evaluator {
public:
  Evaluator(const Expr& expr, const Frame& frame, int laneVariable, bool checksBounds = false);
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;

  /// For the lane variable, the value is that of the first lane.
  void set(int variable, int64_t value);
  void set(ModVariable variable, int64_t value) { set(static_cast<int>(variable), value); }
  /// Gives each lane its own value of the lane variable, in place of counting up.
  void setLanes(const std::vector<int64_t>& values);
  /// Where the caller puts `score` before each evaluation.
  double* scores() { return scoreLanes.data(); }

  Lanes evaluate(int lanes);

  /// Warns of each load out of range and each zero divisor that the result depends on in a kept lane.
  void reportFaults(const uint8_t* kept);
  /// With `checksBounds`: bad input if such a load, or an integer's zero divisor, reaches the result in one
  /// of `lanes`.
  void requireNoFault(const uint8_t* lanes) const;

  /// Takes the gradient of the last result back to the loaded tensors, if `sums` is given, and returns that
  /// of `score`. A gradient of zero stays zero, whatever the derivative.
  const double* backpropagate(const double* gradient, ScatteredSums* sums);

private:
  struct Slot {
    Lanes lanes;
    double* gradient = nullptr;
    uint16_t variables = 0;     ///< A bit for each that the node depends on.
    bool varies = false;        ///< Across lanes.
    bool isSpread = false;      ///< All lanes are filled, even if they are equal.
    bool reachesTensor = false; ///< One with a gradient.
    bool hasFault = false;
    bool isReported = false;
  };
  struct Addresses {
    std::array<int64_t, laneCount> offsets;
    std::array<bool, laneCount> inside;
  };

  void analyse();
  void allocate();
  int widthOf(const Slot& slot) const { return slot.varies ? activeLanes : 1; }
  OperandLanes operandsOf(const ExprNode& node) const;
  void compute(const ExprNode& node, Slot& slot);
  void locate(const ExprNode& load, const std::vector<int64_t>& strides, int count,
              Addresses& addresses) const;
  void propagate(const ExprNode& node, const Slot& slot, bool toTensors);
  bool isFault(const ExprNode& node, int lane) const;
  std::string describeFault(const ExprNode& node, int lane) const;
  void markDeciding(const ExprNode& node, int lane, std::vector<bool>& matters) const;

  const Expr& expr;
  const Frame& frame;
  int laneVariable;
  bool findsFaults;
  std::vector<Slot> slots;
  std::vector<double> reals;
  std::vector<int64_t> integers;
  std::vector<double> gradients;
  std::array<int64_t, 8> variables{};
  std::vector<int64_t> laneValues;
  std::array<double, laneCount> scoreLanes{};
  std::array<double, laneCount> scoreGradient{};
  uint16_t changed = UINT16_MAX;
  int activeLanes = 0;
};

} // namespace samebits::eager
