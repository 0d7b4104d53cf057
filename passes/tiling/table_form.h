#pragma once

#include "ir/attn.h"

namespace samebits::passes {

/// Which scores hand their terms to one element of a learned tensor, where that is plain from its indices.
struct TableForm {
  enum Kind {
    ByPosition, ///< `bias[h, q_idx, kv_idx]`: each index is a variable or a constant, and the key is the
                ///< last.
    ByDistance, ///< `table[h, bucket[q_idx - kv_idx]]`: the same all along a diagonal.
    ByKey,      ///< `bias[b, kv_idx]`: the same for every query.
  };

  Kind kind;
  attn::AccumulateOp term;
  bool readsBatch = false;
  bool readsHead = false;

  /// Nothing if the sum has several terms for a score, or indices of another form.
  static std::optional<TableForm> of(attn::AttentionGradOp op, int sum);
};

/// The variable that an integer is, if it is just that.
std::optional<attn::Variable> variableOf(Value index);
bool isByPosition(ValueRange indices);

} // namespace samebits::passes
