#pragma once

#include "fuzz/case.h"

namespace samebits::fuzz {

/// A named size, or a literal if it has no name.
struct Extent {
  int64_t value = 0;
  std::string name;

  /// As an expression spells it.
  std::string text() const { return name.empty() ? std::to_string(value) : name; }
};
using Shape = std::vector<Extent>;

/// A tensor of a draft.
struct Operand {
  std::string name;
  DType dtype = DType::F32;
  Shape shape;
};

/// A case while it is being generated.
class Draft {
public:
  Draft(Choices& choices, bool grad) : choices(choices), grad(grad) {}

  /// Declares the input unless it exists. A float is noise times `gain`; anything else starts as zeros.
  Tensor& addInput(const Operand& input, double gain = 1, bool mayLearn = true);
  /// The same, with `entry(i)` as element `i`.
  void addTable(const Operand& input, const std::function<int64_t(int64_t)>& entry);
  /// Makes the shape's sizes known, if no input has them as axes.
  void declareSizes(const Shape& shape);

  /// A name that stays the same as the case shrinks: the letter, and a hash of `path`.
  std::string shortName(char letter, const std::string& path);

  /// Keys, with values as JSON.
  using Fields = std::vector<std::pair<std::string_view, std::string>>;
  void addNode(std::string_view op, const Fields& fields);
  void addMap(const Operand& out, const std::string& expr);
  void addOutput(const Operand& output);

  Case finish(bool deterministic);

  Choices& choices;
  const bool grad;

private:
  TensorMap tensors;
  std::map<std::string, std::string> pathsByName;
  std::map<std::string, int64_t> sizes;
  std::vector<std::string> inputs;
  std::vector<std::string> nodes;
  std::vector<std::string> outputs;
};

/// Mostly short, and often next to a multiple of a tile.
int64_t drawLength(Random& random);

std::string toJson(const Shape& shape);
std::string join(const std::vector<std::string>& parts, std::string_view separator);

} // namespace samebits::fuzz
