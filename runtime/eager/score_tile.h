#pragma once

#include "runtime/eager/block_states.h"
#include "runtime/eager/evaluator.h"
#include "runtime/eager/sequences.h"

namespace samebits::eager {

/// The scores of a block of queries against a tile of keys, for the forward and the backward pass alike.
template <typename Real> class ScoreTile {
public:
  /// For blocks of at most `rows` queries.
  ScoreTile(const AttentionNode& node, const Frame& frame, const Sequences& sequences, int rows, bool warns);

  /// Evaluates the mask, and sets `begin` and `end`. False if it keeps nothing.
  bool select(const Block& queries, const Block& keys);

  /// Leaves the plain products in `scores`.
  void multiply(Rows<Real> queries, Rows<Real> keysTransposed);

  /// Applies the scale and the mods to a row of products. Masked scores and the padding become -inf.
  void modify(int row);

  /// Takes gradients of the row that was modified last back to its products, and to `sums` if given.
  void backpropagate(Real* gradients, ScatteredSums* sums);

  /// In Precision::Plain, rounds values to the query's type.
  void roundIfPlain(Real* values) const;

  /// How many keys of the tile a row keeps.
  int keptBy(int row) const;
  /// One past the latest of them in the sequence, or 0.
  int64_t reachOf(int row, const Block& keys) const;

  Matrix<Real> scores;
  /// The rows outside of these keep no key.
  int begin = 0;
  int end = 0;

private:
  using KeptRow = std::array<uint8_t, laneCount>;

  bool isMasked() const { return maskMod || node.blocks; }
  /// Returns whether it keeps any.
  bool selectRow(const Block& queries, const Block& keys, int row);
  void checkBounds(Evaluator& mod, const uint8_t* lanes);

  const AttentionNode& node;
  const Frame& frame;
  const Sequences& sequences;
  bool warns;
  double scale;
  std::optional<BlockStates> blocks;
  std::optional<Evaluator> maskMod;
  std::optional<Evaluator> scoreMod;
  std::vector<KeptRow> kept;
  int64_t firstQuery = 0;
  int keyCount = 0;
};

extern template class ScoreTile<float>;
extern template class ScoreTile<double>;

} // namespace samebits::eager
