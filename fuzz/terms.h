#pragma once

#include "fuzz/draft.h"

namespace samebits::fuzz {

/// Writes random expressions, and adds the tensors that they load to the draft.
///
/// Two right implementations must agree on them, so steps and kinks apply only to floats that every
/// implementation holds exactly; rounded values, such as a score, pass only through smooth functions.
class TermWriter {
public:
  enum class Sort : char {
    Integer = 'I',
    Index = 'N', ///< An Integer from variables and literals alone, whose range a compiler can follow.
    Bool = 'B',
    Exact = 'X',
    Smooth = 'F',
    Mask = 'M', ///< A Bool, often of a kind that attention uses. For mods only, as is the next.
    ScoreMod = 'S',
  };

  /// A name that counts from 0 up to an extent.
  struct Variable {
    std::string name;
    Extent extent;
  };

  /// `subjects` are rounded floats, such as "score", for Smooth terms to build on.
  TermWriter(Draft& draft, std::vector<Variable> variables, std::vector<std::string> subjects)
      : draft(draft), variables(std::move(variables)), subjects(std::move(subjects)) {}

  /// Equal names give equal terms.
  std::string write(Sort sort, const std::string& name) { return term(static_cast<char>(sort), name, 0); }

private:
  std::string term(char sort, const std::string& path, int depth);
  std::string expand(std::string_view form, const std::string& path, int depth);
  std::string load(char sort, const std::string& path, int depth);
  std::string variable(const std::string& path);

  Draft& draft;
  std::vector<Variable> variables;
  std::vector<std::string> subjects;
};

} // namespace samebits::fuzz
