#include "runtime/eager/nodes.h"
#include "runtime/eager/score_tile.h"
#include "runtime/eager/softmax_rows.h"
#include "runtime/eager/weighting.h"

namespace samebits::eager {
namespace {

/// An online softmax over tiles of keys counted from the origin. A row's arithmetic involves no
/// other row, and a tile that it masks changes nothing, so its bits do not depend on the block that holds it.
template <typename Real> class ForwardBlock {
public:
  ForwardBlock(const AttentionNode& node, const Frame& frame, const Sequences& sequences,
               const Weighting& weighting, const Block& block)
      : node(node), frame(frame), sequences(sequences), weighting(weighting), block(block),
        tile(node, frame, sequences, block.count, true), queries(block.count, sequences.keyWidth),
        keysTransposed(sequences.keyWidth, laneCount), values(laneCount, sequences.valueWidth),
        sums(block.count, sequences.valueWidth), rows(block.count) {}

  /// Returns what adds the block's rows to `kept`, if that is given.
  Commit run(const AttentionRecord* record, KeptKeys* kept) {
    std::vector<int64_t> counts(kept ? block.count : 0);
    int64_t reach = 0;
    sequences.loadQueries(frame.values[node.query], block, queries.from(0));
    if (node.sinks)
      startFromSink();
    for (const Block& keys : sequences.keyTiles(block))
      if (tile.select(block, keys)) {
        addTile(keys);
        for (int row = tile.begin; kept && row < tile.end; ++row) {
          counts[row] += tile.keptBy(row);
          reach = std::max(reach, tile.reachOf(row, keys));
        }
      }
    for (int row = 0; row < block.count; ++row)
      finish(row, record);
    return [kept, counts, reach, length = sequences.keyLength(block.batch)] {
      for (const int64_t count : counts)
        *kept = {kept->out,
                 kept->rows + 1,
                 std::min(kept->least, count),
                 std::max(kept->most, count),
                 kept->total + count,
                 std::max(kept->longest, length),
                 std::max(kept->reach, reach)};
    };
  }

private:
  void startFromSink() {
    const Array& sinks = frame.values[*node.sinks];
    for (RunningSoftmax<Real>& row : rows) {
      row.maximum = sinks.at<Real>(block.head * sinks.strides()[0]);
      row.sum = exponential(row.maximum - row.origin());
    }
  }

  void addTile(const Block& keys) {
    sequences.loadKeysTransposed(frame.values[node.key], keys, keysTransposed.from(0));
    sequences.loadKeys(frame.values[node.value], keys, values.from(0));
    tile.multiply(queries.from(0), keysTransposed.from(0));
    for (int row = tile.begin; row < tile.end; ++row) {
      tile.modify(row);
      vectorised<advanceSoftmax<Real>>(&rows[row], tile.scores[row], padded(keys.count), sums[row],
                                       sequences.valueWidth);
      tile.roundIfPlain(tile.scores[row]);
      weighting.apply(block, row, keys, tile.scores[row]);
    }
    addWeighted(tile.scores.from(tile.begin).factor(), values.from(0), sums.from(tile.begin),
                {tile.end - tile.begin, sequences.valueWidth, keys.count});
  }

  void finish(int row, const AttentionRecord* record) {
    const auto [maximum, sum] = rows[row];
    // Adding zero gives every zero one sign, whether or not a masked tile was skipped.
    for (int i = 0; i < sequences.valueWidth; ++i)
      sums[row][i] = sum == 0 ? 0 : sums[row][i] / sum + 0;
    const Block one{block.batch, block.head, block.first + row, 1};
    const auto writeRow = [&](const Array& tensor) {
      tensor.write(sequences.queryRow(tensor, one, 0), sums[row]);
    };
    const auto writeOne = [&](const Array& tensor, double value) {
      tensor.write(sequences.statistics(tensor, one), &value);
    };
    writeRow(frame.values[node.out]);
    if (node.lse)
      writeOne(frame.values[*node.lse], maximum + std::log(double{sum}));
    if (record) {
      writeRow(record->out);
      writeOne(record->maxima, maximum);
      writeOne(record->sums, sum);
    }
  }

  const AttentionNode& node;
  const Frame& frame;
  const Sequences& sequences;
  const Weighting& weighting;
  Block block;
  ScoreTile<Real> tile;
  Matrix<Real> queries;
  Matrix<Real> keysTransposed;
  Matrix<Real> values;
  Matrix<Real> sums;
  std::vector<RunningSoftmax<Real>> rows;
};

void clearTail(const AttentionNode& node, const Frame& frame, const Sequences& sequences) {
  Block tail = sequences.tail();
  const std::vector<float> zeros(std::max(tail.count, sequences.valueWidth));
  for (; tail.count > 0 && tail.head < sequences.headCount; ++tail.head) {
    for (int row = 0; row < tail.count; ++row)
      frame.values[node.out].write(sequences.queryRow(frame.values[node.out], tail, row), zeros.data());
    if (node.lse)
      frame.values[*node.lse].write(sequences.statistics(frame.values[*node.lse], tail), zeros.data());
  }
}

} // namespace

void attentionForward(const AttentionNode& node, const Frame& frame, const Workers& workers,
                      AttentionRecord* record, KeptKeys* kept) {
  if (record) {
    std::vector<int64_t> shape = frame.values[node.out].shape();
    // Kernels keep only the rounded output for their backward pass, and so does their yardstick.
    record->out = frame.precision == Precision::Plain ? frame.values[node.out]
                                                      : frame.allocateSums(shape, "attention's output");
    shape.pop_back();
    if (node.cuSeqlensQ)
      std::swap(shape[0], shape[1]);
    record->maxima = frame.allocateSums(shape, "attention's row maxima");
    record->sums = frame.allocateSums(shape, "attention's row sums");
  }
  const Sequences sequences(node, frame);
  const Weighting weighting(node, frame, sequences);
  clearTail(node, frame, sequences);
  const std::vector<Block> blocks = sequences.allQueryBlocks();
  workers.runAndCommit(std::ssize(blocks), [&](int64_t task) {
    // Under a causal mask the last blocks take longest, so they go first.
    const Block& block = blocks[blocks.size() - 1 - task];
    return frame.isWide() ? ForwardBlock<double>(node, frame, sequences, weighting, block).run(record, kept)
                          : ForwardBlock<float>(node, frame, sequences, weighting, block).run(record, kept);
  });
}

} // namespace samebits::eager
