#include "runtime/eager/nodes.h"
#include "runtime/eager/score_tile.h"
#include "runtime/eager/softmax_rows.h"
#include "runtime/eager/weighting.h"

#include <algorithm>

namespace samebits::eager {
namespace {

/// Two passes, so that each sum has one owner: blocks of queries gather dQ and the gradients of sinks and
/// of loaded tensors; then tiles of keys gather dK and dV.
struct Backward {
  const AttentionNode& node;
  const Frame& frame;
  const AttentionRecord& record;
  Sequences sequences;
  Array outGradient;
  /// For each row, dO . O - dLSE: what a score's gradient is measured from.
  Array baselines;
  Weighting weighting{node, frame, sequences};
};

/// Recomputes the probabilities of a tile, and finds the gradients of its products.
template <typename Real> class GradientTile {
public:
  GradientTile(const Backward& pass, int rows)
      : tile(pass.node, pass.frame, pass.sequences, rows, false), queries(rows, pass.sequences.keyWidth),
        outGradients(rows, pass.sequences.valueWidth), productGradients(rows, laneCount), maxima(rows),
        sums(rows), baselines(rows), pass(pass), sequences(pass.sequences),
        keysTransposed(sequences.keyWidth, laneCount), valuesTransposed(sequences.valueWidth, laneCount) {}

  void loadQueries(const Block& block) {
    sequences.loadQueries(pass.frame.values[pass.node.query], block, queries.from(0));
    sequences.loadQueries(pass.outGradient, block, outGradients.from(0));
    const Line line = sequences.statistics(pass.baselines, block);
    pass.record.maxima.read(line, maxima.data());
    pass.record.sums.read(line, sums.data());
    pass.baselines.read(line, baselines.data());
  }

  void loadKeys(const Block& keys) {
    sequences.loadKeysTransposed(pass.frame.values[pass.node.key], keys, keysTransposed.from(0));
    sequences.loadKeysTransposed(pass.frame.values[pass.node.value], keys, valuesTransposed.from(0));
  }

  /// Leaves the weights that met the values in `tile.scores`.
  void compute(const Block& block, const Block& keys, ScatteredSums* scattered) {
    const int keyCount = keys.count;
    tile.multiply(queries.from(0), keysTransposed.from(0));
    multiply(outGradients.from(tile.begin).factor(), valuesTransposed.from(0),
             productGradients.from(tile.begin), {tile.end - tile.begin, keyCount, sequences.valueWidth});
    for (int row = tile.begin; row < tile.end; ++row) {
      tile.modify(row);
      pass.weighting.apply(block, row, keys, productGradients[row]);
      tile.roundIfPlain(productGradients[row]);
      vectorised<differentiateSoftmax<Real>>(RunningSoftmax<Real>{maxima[row], sums[row]}, baselines[row],
                                             tile.scores[row], productGradients[row], padded(keyCount));
      tile.roundIfPlain(tile.scores[row]);
      pass.weighting.apply(block, row, keys, tile.scores[row]);
      tile.backpropagate(productGradients[row], scattered);
    }
  }

  ScoreTile<Real> tile;
  Matrix<Real> queries;
  Matrix<Real> outGradients;
  Matrix<Real> productGradients;
  std::vector<Real> maxima;
  std::vector<Real> sums;
  std::vector<Real> baselines;

private:
  const Backward& pass;
  const Sequences& sequences;
  Matrix<Real> keysTransposed;
  Matrix<Real> valuesTransposed;
};

/// Sums in the order of `multiply`, so that a row with one key gets a gradient of exactly zero.
template <typename Real> SAMEBITS_KERNEL Real dot(const Real* a, const Real* b, int count) {
  Real sum = 0;
  for (int i = 0; i < count; ++i)
    sum = std::fma(a[i], b[i], sum);
  return sum;
}

template <typename Real>
void findBaselines(const Backward& pass, const Block& block, GradientTile<Real>& work) {
  const Sequences& sequences = pass.sequences;
  const Line line = sequences.statistics(pass.baselines, block);
  if (pass.node.lse && pass.frame.gradients[*pass.node.lse])
    pass.frame.gradients[*pass.node.lse].read(line, work.baselines.data());
  std::vector<Real> out(sequences.valueWidth);
  for (int row = 0; row < block.count; ++row) {
    pass.record.out.read(sequences.queryRow(pass.record.out, block, row), out.data());
    work.baselines[row] =
        vectorised<dot<Real>>(work.outGradients[row], out.data(), sequences.valueWidth) - work.baselines[row];
  }
  pass.baselines.write(line, work.baselines.data());
}

template <typename Real>
void addSinkGradient(const Backward& pass, const Block& block, const GradientTile<Real>& work,
                     ScatteredSums& scattered) {
  const Array& sinks = pass.frame.values[*pass.node.sinks];
  for (int row = 0; row < block.count; ++row) {
    auto logit = sinks.at<Real>(block.head * sinks.strides()[0]);
    Real gradient = 0;
    differentiateSoftmax<Real>({work.maxima[row], work.sums[row]}, work.baselines[row], &logit, &gradient, 1);
    scattered.add(*pass.node.sinks, block.head, gradient);
  }
}

template <typename Real> Commit gatherForQueries(const Backward& pass, const Block& block) {
  const auto& [node, frame, sequences] = std::tie(pass.node, pass.frame, pass.sequences);
  GradientTile<Real> work(pass, block.count);
  work.loadQueries(block);
  findBaselines(pass, block, work);
  const auto scattered = std::make_shared<ScatteredSums>();
  if (node.sinks && frame.gradients[*node.sinks])
    addSinkGradient(pass, block, work, *scattered);

  Matrix<Real> keyRows(laneCount, sequences.keyWidth);
  Matrix<Real> sums(block.count, sequences.keyWidth);
  const ScoreTile<Real>& tile = work.tile;
  for (const Block& keys : sequences.keyTiles(block)) {
    if (!work.tile.select(block, keys))
      continue;
    work.loadKeys(keys);
    work.compute(block, keys, scattered.get());
    sequences.loadKeys(frame.values[node.key], keys, keyRows.from(0));
    addWeighted(work.productGradients.from(tile.begin).factor(), keyRows.from(0), sums.from(tile.begin),
                {tile.end - tile.begin, sequences.keyWidth, keys.count});
  }
  return [&pass, block, scattered, sums = std::move(sums)]() mutable {
    scattered->addTo(pass.frame);
    if (const Array& gradient = pass.frame.gradients[pass.node.query])
      for (int row = 0; row < block.count; ++row)
        gradient.add(pass.sequences.queryRow(gradient, block, row), sums[row]);
  };
}

/// The blocks of queries that may see a tile of keys, by sequence, then head, then position.
std::vector<Block> readersOf(const Sequences& sequences, const Block& keys) {
  std::vector<Block> readers;
  const int64_t endBatch = sequences.sharesKeys ? sequences.batchSize : keys.batch + 1;
  for (int64_t batch = keys.batch; batch < endBatch; ++batch)
    for (int64_t member = 0; member < sequences.groupSize; ++member)
      std::ranges::copy(sequences.queryBlocks(batch, keys.head * sequences.groupSize + member),
                        std::back_inserter(readers));
  return readers;
}

/// Terms of dK and dV, for one tile of keys.
template <typename Real> class KeySums {
public:
  KeySums(const Sequences& sequences, int count)
      : sequences(sequences), count(count), keySums(count, sequences.keyWidth),
        valueSums(count, sequences.valueWidth) {}

  void add(GradientTile<Real>& work) {
    ScoreTile<Real>& tile = work.tile;
    addWeighted(work.productGradients.from(tile.begin).factor().transposed(), work.queries.from(tile.begin),
                keySums.from(0), {count, sequences.keyWidth, tile.end - tile.begin});
    addWeighted(tile.scores.from(tile.begin).factor().transposed(), work.outGradients.from(tile.begin),
                valueSums.from(0), {count, sequences.valueWidth, tile.end - tile.begin});
  }

  void addToGradients(const Backward& pass, const Block& keys) {
    for (const auto& [tensor, sums] : {std::pair{pass.node.key, &keySums}, {pass.node.value, &valueSums}})
      if (const Array& gradient = pass.frame.gradients[tensor])
        for (int row = 0; row < count; ++row)
          gradient.add(sequences.keyRow(gradient, keys, row), (*sums)[row]);
  }

private:
  const Sequences& sequences;
  int count;
  Matrix<Real> keySums;
  Matrix<Real> valueSums;
};

template <typename Real> void gatherForKeys(const Backward& pass, const Block& keys) {
  const Sequences& sequences = pass.sequences;
  const std::vector<Block> readers = readersOf(sequences, keys);
  if (readers.empty())
    return;
  GradientTile<Real> work(pass, std::ranges::max(readers, {}, &Block::count).count);
  work.loadKeys(keys);
  KeySums<Real> sums(sequences, keys.count);
  for (const Block& block : readers) {
    if (!work.tile.select(block, keys))
      continue;
    work.loadQueries(block);
    work.compute(block, keys, nullptr);
    sums.add(work);
  }
  sums.addToGradients(pass, keys);
}

/// Listed keys have no owner: each query adds its terms to them in turn.
template <typename Real> Commit scatterToKeys(const Backward& pass, const Block& query) {
  const Sequences& sequences = pass.sequences;
  GradientTile<Real> work(pass, 1);
  work.loadQueries(query);
  std::vector<std::pair<Block, KeySums<Real>>> terms;
  for (const Block& keys : sequences.keyTiles(query))
    if (work.tile.select(query, keys)) {
      work.loadKeys(keys);
      work.compute(query, keys, nullptr);
      terms.emplace_back(keys, KeySums<Real>(sequences, keys.count)).second.add(work);
    }
  return [&pass, terms = std::move(terms)]() mutable {
    for (auto& [keys, sums] : terms)
      sums.addToGradients(pass, keys);
  };
}

} // namespace

void attentionBackward(const AttentionNode& node, const Frame& frame, const Workers& workers,
                       const AttentionRecord& record) {
  const Array& outGradient = frame.gradients[node.out];
  const Backward pass{node,
                      frame,
                      record,
                      Sequences(node, frame),
                      outGradient ? outGradient : frame.allocateSums(record.out.shape(), "a gradient"),
                      frame.allocateSums(record.sums.shape(), "attention's row sums")};
  const std::vector<Block> blocks = pass.sequences.allQueryBlocks();
  workers.part(0, 0.4).runAndCommit(std::ssize(blocks), [&](int64_t task) {
    return frame.isWide() ? gatherForQueries<double>(pass, blocks[task])
                          : gatherForQueries<float>(pass, blocks[task]);
  });
  if (blocks.empty() || (!frame.gradients[node.key] && !frame.gradients[node.value]))
    return;
  if (node.keyIndices)
    return workers.part(0.4, 1).runAndCommit(std::ssize(blocks), [&](int64_t task) {
      return frame.isWide() ? scatterToKeys<double>(pass, blocks[task])
                            : scatterToKeys<float>(pass, blocks[task]);
    });
  const std::vector<Block> tiles = pass.sequences.allKeyTiles();
  workers.part(0.4, 1).run(std::ssize(tiles), [&](int64_t task) {
    frame.isWide() ? gatherForKeys<double>(pass, tiles[task]) : gatherForKeys<float>(pass, tiles[task]);
  });
}

} // namespace samebits::eager
