#include "frontend/read_expr.h"

#include "frontend/expr_builder.h"
#include "frontend/expr_operations.h"
#include "frontend/limits.h"
#include "frontend/literal.h"
#include "frontend/long_sums.h"
#include "frontend/syntax.h"
#include "support/spelling.h"

#include <algorithm>
#include <array>
#include <limits>
#include <span>

namespace samebits::inline frontend {
namespace {

using namespace operations;

/// In the order of ModVariable.
constexpr auto modVariables =
    std::to_array<std::string_view>({"score", "b", "h", "q_idx", "kv_idx", "q_len", "kv_len"});
constexpr std::string_view queryPosition = "q_pos";
constexpr auto indexNames = std::to_array<std::string_view>({"i0", "i1", "i2", "i3", "i4", "i5", "i6", "i7"});
static_assert(indexNames.size() == limits::rank);

/// The size of the unrolled expression, or a number over the limit.
int64_t countTerms(const Syntax& syntax) {
  int64_t count = 1;
  for (const Syntax& child : syntax.children)
    count += countTerms(child);
  return std::min(count * std::max<int64_t>(syntax.count, 1), limits::expressionTerms + 1);
}

class ExprReader {
public:
  ExprReader(const ExprContext& context, const GraphScope& scope, std::optional<SplitExpr>* split)
      : context(context), scope(scope), split(split) {}

  Expr read(const Statements& statements) {
    for (const auto& [name, syntax] : statements.bindings) {
      if (name.text == "True" || name.text == "False")
        failAt(at(name), "cannot assign to {}", name.text);
      const int bound = value(syntax);
      locals[name.text] = bound;
    }
    const int result = context.result == Bool ? condition(statements.result) : value(statements.result);
    if (context.kind == ExprContext::Kind::MaskMod && context.result == Int && isReal(builder.typeOf(result)))
      failAt(at(statements.result.token), "this gives a float, and must give an integer");
    if (context.kind == ExprContext::Kind::MaskMod && isReal(builder.typeOf(result)) && !scope.isFromBundle)
      failAt(at(statements.result.token),
             "mask_mod gives a float, and must give true for a position to keep; a bias such as 0 or -inf "
             "belongs in score_mod, and a table of 0.0 and 1.0 needs '!= 0'");
    const int converted = builder.cast(result, context.result);
    if (!loops.empty())
      *split = splitLongSums(builder.all(), converted, loops, context.rank);
    return builder.finish(converted);
  }

private:
  SourceLocation at(const Token& token) const { return {scope.graph.file, token.line, token.column}; }

  int value(const Syntax& syntax) {
    switch (syntax.kind) {
    case Syntax::Kind::Number: return number(syntax.token, false);
    case Syntax::Kind::Name: return name(syntax.token);
    case Syntax::Kind::Unary: return unary(syntax.token, syntax.children[0]);
    case Syntax::Kind::Chain: return chain(syntax);
    case Syntax::Kind::Comparison: return comparison(syntax);
    case Syntax::Kind::Conditional: return select(syntax);
    case Syntax::Kind::Call: return call(syntax);
    case Syntax::Kind::Load: return load(syntax);
    case Syntax::Kind::Generator: break;
    }
    failAt(at(syntax.token), "a 'for' can only be the argument of sum, any or all");
  }

  /// Where only its truth matters, `and` and `or` become plain logic, which mask analysis can see through.
  int condition(const Syntax& syntax) {
    const Token& mark = syntax.token;
    if (syntax.kind != Syntax::Kind::Chain || (mark.text != "and" && mark.text != "or"))
      return value(syntax);
    int result = truth(syntax.children[0]);
    for (size_t i = 0; i < syntax.marks.size(); ++i)
      result = binary(syntax.marks[i], result, truth(syntax.children[i + 1]));
    return result;
  }

  int truth(const Syntax& syntax) { return builder.cast(condition(syntax), Bool); }

  int number(const Token& token, bool negated) {
    const auto literal = readLiteral(token.text, negated, at(token));
    if (const auto* whole = std::get_if<int64_t>(&literal))
      return builder.integer(*whole, token);
    return builder.real(std::get<double>(literal), token);
  }

  /// The variables or indices that this kind of expression has.
  std::span<const std::string_view> builtInNames() const {
    if (context.kind == ExprContext::Kind::Elements)
      return std::span(indexNames).first(context.rank);
    return std::span(modVariables).subspan(context.kind == ExprContext::Kind::MaskMod ? 1 : 0);
  }

  int name(const Token& token) {
    if (const auto local = locals.find(token.text); local != locals.end())
      return local->second;
    if (token.text == "True" || token.text == "False")
      return builder.boolean(token.text == "True", token);
    if (token.text == "inf")
      return builder.real(std::numeric_limits<double>::infinity(), token);
    const auto builtIn = builtInNames();
    if (const auto found = std::ranges::find(builtIn, token.text); found != builtIn.end()) {
      if (context.kind == ExprContext::Kind::Elements)
        return builder.add(ExprOp::Index, Int, {}, token, &*found - indexNames.data());
      return variable(static_cast<ModVariable>(&*found - modVariables.data()), token);
    }
    if (const auto size = scope.findSize(token.text))
      return builder.add(ExprOp::Size, Int, {}, token, *size);
    if (const auto tensor = scope.findTensor(token.text))
      return loadFrom(*tensor, {}, token);
    // Last, as a graph's own name comes first.
    if (token.text == queryPosition && context.kind != ExprContext::Kind::Elements)
      return positionOfQuery(token);
    failOnName(token);
  }

  int variable(ModVariable which, const Token& token) {
    return builder.add(ExprOp::Variable, which == ModVariable::Score ? Float : Int, {}, token,
                       static_cast<int64_t>(which));
  }

  int positionOfQuery(const Token& token) {
    const int end = builder.add(
        ExprOp::Add, Int, {variable(ModVariable::QueryIndex, token), variable(ModVariable::KeyLength, token)},
        token);
    return builder.add(ExprOp::Sub, Int, {end, variable(ModVariable::QueryLength, token)}, token);
  }

  [[noreturn]] void failOnName(const Token& token) const {
    if (std::ranges::count(modVariables, token.text) > 0 || token.text == queryPosition)
      failAt(at(token), "{} is known only in {}", quote(token.text),
             token.text == "score" ? "score_mod" : "score_mod and mask_mod");
    if (std::ranges::count(indexNames, token.text) > 0 && context.kind == ExprContext::Kind::Elements)
      failAt(at(token), "there is no {} here, as the tensor has rank {}", quote(token.text), context.rank);
    if (find(functions, token.text) || find(reductions, token.text))
      failAt(at(token), "{} is a function; call it as {}(...)", quote(token.text), token.text);
    std::vector<std::string_view> known(builtInNames().begin(), builtInNames().end());
    if (context.kind != ExprContext::Kind::Elements)
      known.push_back(queryPosition);
    for (const auto& [local, bound] : locals)
      known.push_back(local);
    for (const auto& names : {scope.sizeNames(), scope.tensorNames(), {"inf", "True", "False"}})
      known.insert(known.end(), names.begin(), names.end());
    scope.failUndefined(at(token), "name", token.text, known);
  }

  int load(const Syntax& syntax) {
    const Token& token = syntax.token;
    const auto tensor = scope.findTensor(token.text);
    if (locals.contains(token.text) ||
        (!tensor && (scope.findSize(token.text) || std::ranges::count(builtInNames(), token.text) > 0)))
      failAt(at(token), "{} is a single value, not a tensor, so it takes no index", quote(token.text));
    if (!tensor)
      scope.failUndefined(at(token), "tensor", token.text, scope.tensorNames());
    std::vector<int> indices;
    for (const Syntax& child : syntax.children) {
      const int index = value(child);
      if (isReal(builder.typeOf(index)))
        failAt(at(child.token),
               "an index of {} must be an integer, and this is a float; use '//' or int(...)",
               quote(token.text));
      indices.push_back(builder.cast(index, Int));
    }
    return loadFrom(*tensor, std::move(indices), token);
  }

  int loadFrom(TensorId id, std::vector<int> indices, const Token& token) {
    const TensorDecl& tensor = scope.graph.tensors[id];
    if (isFp8(tensor.dtype))
      failAt(at(token), "{} is fp8, which only an attention's key and value can read", quote(tensor.name));
    if (indices.size() != tensor.shape.size())
      failAt(at(token), "{} has rank {} (shape {}), so it takes {} {}, not {}", quote(tensor.name),
             tensor.shape.size(), describeShape(scope.graph, tensor.shape), tensor.shape.size(),
             tensor.shape.size() == 1 ? "index" : "indices", indices.size());
    return builder.add(ExprOp::Load, widen(tensor.dtype), std::move(indices), token, id);
  }

  int unary(const Token& mark, const Syntax& operand) {
    if (mark.text == "not")
      return builder.add(ExprOp::Not, Bool, {truth(operand)}, mark);
    if (mark.text == "-" && operand.kind == Syntax::Kind::Number)
      return number(operand.token, true);
    const int x = value(operand);
    if (mark.text == "~")
      return bitOperation(mark, {x});
    return mark.text == "-" ? builder.negate(x, mark) : builder.cast(x, std::max(builder.typeOf(x), Int));
  }

  int bitOperation(const Token& mark, std::vector<int> operands) {
    if (std::ranges::any_of(operands, [&](int operand) { return isReal(builder.typeOf(operand)); }))
      failAt(at(mark), "'{}' takes integers or bools, not a float{}", mark.text,
             mark.text == "^" ? "; a power is written '**'"
             : mark.text == "&" || mark.text == "|"
                 ? "; it binds tighter than a comparison, so add parentheses"
                 : "");
    const Operation& operation = *find(bitwise, mark.text);
    return builder.promoted(operation.op, std::move(operands), operation.least, mark);
  }

  int binary(const Token& mark, int left, int right) {
    if (mark.text == "and" || mark.text == "or") {
      const bool isAnd = mark.text == "and";
      if (builder.typeOf(left) == Bool && builder.typeOf(right) == Bool)
        return builder.add(isAnd ? ExprOp::And : ExprOp::Or, Bool, {left, right}, mark);
      return builder.select(left, isAnd ? right : left, isAnd ? left : right, mark);
    }
    const Operation* operation = find(arithmetic, mark.text);
    if (!operation)
      return bitOperation(mark, {left, right});
    // As in Python, 2 ** -(h + 1) is a fraction.
    const bool isFraction = operation->op == ExprOp::Pow && builder.isNegated(right);
    if (operation->op == ExprOp::Pow && !isReal(std::max(builder.typeOf(left), builder.typeOf(right))))
      fractions.push_back(isFraction);
    return builder.promoted(operation->op, {left, right}, isFraction ? Float : operation->least, mark);
  }

  int chain(const Syntax& syntax) {
    int result = value(syntax.children[0]);
    for (size_t i = 0; i < syntax.marks.size(); ++i)
      result = binary(syntax.marks[i], result, value(syntax.children[i + 1]));
    return result;
  }

  int comparison(const Syntax& syntax) {
    int left = value(syntax.children[0]);
    int result = 0;
    for (size_t i = 0; i < syntax.marks.size(); ++i) {
      const Token& mark = syntax.marks[i];
      const int right = value(syntax.children[i + 1]);
      const int holds = builder.compare(find(comparisons, mark.text)->op, left, right, mark);
      result = i == 0 ? holds : builder.add(ExprOp::And, Bool, {result, holds}, mark);
      left = right;
    }
    return result;
  }

  int select(const Syntax& syntax) {
    const std::array parts{truth(syntax.children[0]), value(syntax.children[1]), value(syntax.children[2])};
    return builder.select(parts[0], parts[1], parts[2], syntax.token);
  }

  int call(const Syntax& syntax) {
    const Token& token = syntax.token;
    if (const Operation* reduction = find(reductions, token.text))
      return reduce(*reduction, syntax);
    const Operation* function = find(functions, token.text);
    if (!function)
      failOnFunction(token);
    const bool takesMore = function->op == ExprOp::Min || function->op == ExprOp::Max;
    const auto count = std::ssize(syntax.children);
    if (count < function->arity || (count > function->arity && !takesMore))
      failAt(at(token), "{} takes {}{} argument{}, not {}", token.text, function->arity,
             takesMore ? " or more" : "", function->arity == 1 ? "" : "s", count);
    if (function->op == ExprOp::Select)
      return select(syntax);
    if (function->op == ExprOp::Cast)
      return builder.cast(value(syntax.children[0]), function->least);
    if (function->op == ExprOp::RoundToBf16 || function->op == ExprOp::RoundToF16)
      return builder.add(function->op, Float, {builder.cast(value(syntax.children[0]), Float)}, token);
    if (function->op == ExprOp::WithGradient)
      return withGradient(syntax);
    std::vector<int> operands;
    for (const Syntax& child : syntax.children) {
      operands.push_back(value(child));
      if (std::ssize(operands) == function->arity)
        operands = {builder.promoted(function->op, operands, function->least, token)};
    }
    return operands[0];
  }

  /// `detach(x)` is `with_gradient(x, 0)`. Only floats have gradients, and none flows through a mask.
  int withGradient(const Syntax& syntax) {
    const int x = value(syntax.children[0]);
    const int path = syntax.children.size() > 1 ? value(syntax.children[1]) : builder.real(0, syntax.token);
    const ScalarType type = builder.typeOf(x);
    if (!isReal(type) || context.kind == ExprContext::Kind::MaskMod)
      return x;
    return builder.add(ExprOp::WithGradient, type, {x, builder.cast(path, type)}, syntax.token);
  }

  [[noreturn]] void failOnFunction(const Token& token) const {
    if (scope.findTensor(token.text))
      failAt(at(token), "{} is a tensor; a load is written {}[...]", quote(token.text), token.text);
    std::vector<std::string_view> known;
    for (const auto table : {std::span<const Operation>(functions), {reductions}})
      for (const Operation& operation : table)
        known.push_back(operation.name);
    failAt(at(token), "unknown function {}{}", quote(token.text), suggestSpelling(token.text, known));
  }

  int reduce(const Operation& reduction, const Syntax& syntax) {
    const Token& token = syntax.token;
    if (syntax.children.size() != 1 || syntax.children[0].kind != Syntax::Kind::Generator)
      failAt(at(token), "{0} is written {0}(expression for i in range(N))", token.text);
    const Syntax& generator = syntax.children[0];
    auto shadowed = locals.extract(generator.token.text);
    const auto term = [&](int counter) {
      locals[generator.token.text] = counter;
      const int x = reduction.least == Bool ? truth(generator.children[0]) : value(generator.children[0]);
      return builder.cast(x, std::max(builder.typeOf(x), reduction.least));
    };
    const auto termAt = [&](int64_t step) { return term(builder.integer(step, generator.token)); };
    const size_t before = fractions.size();
    int result = termAt(0); // Even of an empty range, to check it and to learn its type.
    if (generator.count == 0)
      result = builder.cast(builder.boolean(reduction.op == ExprOp::And, token), builder.typeOf(result));
    for (int64_t step = 1; step < generator.count; ++step)
      result = builder.promoted(reduction.op, {result, termAt(step)}, reduction.least, token);
    if (split && !isInLoop && generator.count >= shortestLongSum && builder.typeOf(result) == Float) {
      const size_t unrolled = fractions.size();
      isInLoop = true;
      const int general = term(builder.add(ExprOp::Index, Int, {}, generator.token, context.rank));
      isInLoop = false;
      if (typesAgree(before, unrolled, generator.count))
        loops[result] = {general, generator.count};
      fractions.resize(unrolled);
    }
    locals.erase(generator.token.text);
    locals.insert(std::move(shadowed));
    return result;
  }

  /// The sign of a literal counter can make a power a float in one term and an integer in another. This says
  /// whether the terms read from `first` on all agree with the general one, read from `general` on.
  bool typesAgree(size_t first, size_t general, size_t terms) const {
    const size_t each = fractions.size() - general;
    bool agree = general - first == each * terms;
    for (size_t i = first; agree && i < general; ++i)
      agree = fractions[i] == fractions[general + (i - first) % each];
    return agree;
  }

  const ExprContext& context;
  const GraphScope& scope;
  ExprBuilder builder;
  std::map<std::string_view, int> locals;
  std::optional<SplitExpr>* split;
  std::map<int, SumLoop> loops; ///< By the node of the unrolled sum.
  bool isInLoop = false;
  std::vector<bool> fractions; ///< For each power of integers so far: whether it was read as a float.
};

} // namespace

Expr readExpr(const Json& source, const ExprContext& context, GraphScope& scope,
              std::optional<SplitExpr>* split) {
  const Statements statements = parseStatements(source, scope.graph.file);
  int64_t terms = countTerms(statements.result);
  for (const auto& [name, syntax] : statements.bindings)
    terms += countTerms(syntax);
  if (terms > limits::expressionTerms)
    failAt(scope.at(source), "unrolled, this expression is over the limit of {} terms",
           limits::expressionTerms);
  scope.termCount += terms;
  if (scope.termCount > limits::graphTerms)
    failAt(scope.at(source), "unrolled, the graph's expressions are over the limit of {} terms",
           limits::graphTerms);
  return ExprReader(context, scope, split).read(statements);
}

} // namespace samebits::inline frontend
