#include "runtime/eager/score_tile.h"

#include "runtime/eager/softmax_rows.h"
#include "support/interrupt.h"

#include <algorithm>

namespace samebits::eager {
namespace {

/// Returns whether any is kept.
SAMEBITS_KERNEL bool narrowMask(const int64_t* __restrict mask, uint8_t* __restrict kept, int count) {
  int64_t any = 0;
  for (int i = 0; i < count; ++i)
    any |= mask[i];
  if (any == 0) {
    std::fill_n(kept, laneCount, 0);
    return false;
  }
  for (int i = 0; i < count; ++i)
    kept[i] = static_cast<uint8_t>(mask[i]);
  return true;
}

template <typename From, typename To>
SAMEBITS_KERNEL void scaleRow(const From* from, From scale, To* to, int count) {
  for (int i = 0; i < count; ++i)
    to[i] = static_cast<To>(from[i] * scale);
}

template <typename Real>
SAMEBITS_KERNEL void maskRow(const uint8_t* __restrict kept, Real* __restrict scores, int count) {
  for (int i = 0; i < count; ++i) {
    const Real score = scores[i];
    scores[i] = kept[i] ? score : minusInfinity<Real>;
  }
}

} // namespace

template <typename Real>
ScoreTile<Real>::ScoreTile(const AttentionNode& node, const Frame& frame, const Sequences& sequences,
                           int rows, bool warns)
    : scores(rows, laneCount), node(node), frame(frame), sequences(sequences), warns(warns),
      scale(node.scaleInput ? frame.values[*node.scaleInput].at<double>(0) : static_cast<Real>(node.scale)) {
  constexpr int laneVariable = static_cast<int>(ModVariable::KeyIndex);
  if (node.maskMod)
    maskMod.emplace(*node.maskMod, frame, laneVariable, node.checksBounds);
  if (node.blocks)
    blocks.emplace(*node.blocks, frame);
  if (isMasked())
    kept.resize(rows);
  if (node.scoreMod)
    scoreMod.emplace(*node.scoreMod, frame, laneVariable, node.checksBounds);
}

template <typename Real> bool ScoreTile<Real>::select(const Block& queries, const Block& keys) {
  checkInterrupt();
  firstQuery = queries.first;
  keyCount = keys.count;
  for (auto* mod : {&maskMod, &scoreMod})
    if (*mod) {
      (*mod)->set(ModVariable::Batch, queries.batch);
      (*mod)->set(ModVariable::Head, queries.head);
      (*mod)->set(ModVariable::KeyIndex, keys.first);
      if (!keys.listed.empty())
        (*mod)->setLanes(keys.listed);
      (*mod)->set(ModVariable::QueryLength, sequences.queryLength(queries.batch));
      (*mod)->set(ModVariable::KeyLength, sequences.keyLength(queries.batch));
    }
  begin = isMasked() ? queries.count : 0;
  end = isMasked() ? 0 : queries.count;
  for (int row = 0; isMasked() && row < queries.count; ++row)
    if (selectRow(queries, keys, row)) {
      begin = std::min(begin, row);
      end = row + 1;
    }
  return begin < end;
}

template <typename Real> bool ScoreTile<Real>::selectRow(const Block& queries, const Block& keys, int row) {
  KeptRow& keeps = kept[row];
  KeptRow asks{};
  KeptRow isFull{};
  if (blocks &&
      !blocks->read({queries.batch, queries.head, firstQuery + row}, keys, asks.data(), isFull.data())) {
    keeps.fill(0);
    return false;
  }
  bool keepsAny = true;
  keeps.fill(1);
  if (maskMod) {
    maskMod->set(ModVariable::QueryIndex, firstQuery + row);
    keepsAny = vectorised<narrowMask>(maskMod->evaluate(keyCount).integers, keeps.data(), keyCount);
    checkBounds(*maskMod, blocks ? asks.data() : nullptr);
    if (keepsAny && warns)
      maskMod->reportFaults(keeps.data());
  }
  if (!blocks)
    return keepsAny;
  for (int key = 0; key < keyCount; ++key)
    keeps[key] = isFull[key] || (asks[key] && keeps[key]);
  return std::count(keeps.begin(), keeps.begin() + keyCount, 1) > 0;
}

template <typename Real> void ScoreTile<Real>::checkBounds(Evaluator& mod, const uint8_t* lanes) {
  if (node.checksBounds && warns)
    mod.requireNoFault(lanes);
}

template <typename Real> int ScoreTile<Real>::keptBy(int row) const {
  return isMasked() ? static_cast<int>(std::count(kept[row].begin(), kept[row].begin() + keyCount, 1))
                    : keyCount;
}

template <typename Real> int64_t ScoreTile<Real>::reachOf(int row, const Block& keys) const {
  int64_t reach = 0;
  for (int key = keyCount - 1; key >= 0 && (reach == 0 || !keys.listed.empty()); --key)
    if (!isMasked() || kept[row][key])
      reach = std::max(reach, keys.positionOf(key) + 1);
  return reach;
}

template <typename Real> void ScoreTile<Real>::multiply(Rows<Real> queries, Rows<Real> keysTransposed) {
  eager::multiply(Factor<Real>{queries[begin], queries.stride}, keysTransposed, scores.from(begin),
                  {end - begin, keyCount, sequences.keyWidth});
}

template <typename Real> void ScoreTile<Real>::modify(int row) {
  Real* const values = scores[row];
  roundIfPlain(values);
  if (scoreMod) {
    vectorised<scaleRow<Real, double>>(values, static_cast<Real>(scale), scoreMod->scores(), keyCount);
    scoreMod->set(ModVariable::QueryIndex, firstQuery + row);
    vectorised<scaleRow<double, Real>>(scoreMod->evaluate(keyCount).reals, 1.0, values, keyCount);
    const uint8_t* keeps = isMasked() ? kept[row].data() : nullptr;
    checkBounds(*scoreMod, keeps);
    if (warns)
      scoreMod->reportFaults(keeps);
  } else {
    vectorised<scaleRow<Real, Real>>(values, static_cast<Real>(scale), values, keyCount);
  }
  if (isMasked())
    vectorised<maskRow<Real>>(kept[row].data(), values, keyCount);
  std::fill(values + keyCount, values + padded(keyCount), minusInfinity<Real>);
}

template <typename Real> void ScoreTile<Real>::backpropagate(Real* gradients, ScatteredSums* sums) {
  if (scoreMod) {
    std::array<double, laneCount> seed{};
    std::copy_n(gradients, keyCount, seed.data());
    vectorised<scaleRow<double, Real>>(scoreMod->backpropagate(seed.data(), sums), scale, gradients,
                                       keyCount);
  } else {
    vectorised<scaleRow<Real, Real>>(gradients, static_cast<Real>(scale), gradients, keyCount);
  }
  roundIfPlain(gradients);
}

template <typename Real> void ScoreTile<Real>::roundIfPlain(Real* values) const {
  if (frame.precision != Precision::Plain)
    return;
  const DType type = frame.values[node.query].dtype();
  for (int i = 0; i < keyCount; ++i)
    values[i] = roundTo(type, static_cast<float>(values[i]));
}

template class ScoreTile<float>;
template class ScoreTile<double>;

} // namespace samebits::eager
