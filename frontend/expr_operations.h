#pragma once

#include "frontend/expr.h"

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

/// The operators and functions of the expression language, by their spelling.
namespace samebits::operations {

using enum ScalarType;

/// An operator or a function whose operands are promoted to at least the type `least`.
struct Operation {
  std::string_view name;
  ExprOp op;
  ScalarType least = Float;
  int arity = 1;
};

inline constexpr auto arithmetic = std::to_array<Operation>({
    {"+", ExprOp::Add, Int},
    {"-", ExprOp::Sub, Int},
    {"*", ExprOp::Mul, Int},
    {"/", ExprOp::Div, Float},
    {"//", ExprOp::FloorDiv, Int},
    {"%", ExprOp::Mod, Int},
    {"**", ExprOp::Pow, Int},
});
inline constexpr auto bitwise = std::to_array<Operation>({
    {"&", ExprOp::And, Bool},
    {"|", ExprOp::Or, Bool},
    {"^", ExprOp::Xor, Bool},
    {"~", ExprOp::Not, Bool},
    {"<<", ExprOp::ShiftLeft, Int},
    {">>", ExprOp::ShiftRight, Int},
});
inline constexpr auto comparisons = std::to_array<Operation>({
    {"<", ExprOp::Less},
    {"<=", ExprOp::LessEqual},
    {">", ExprOp::Greater},
    {">=", ExprOp::GreaterEqual},
    {"==", ExprOp::Equal},
    {"!=", ExprOp::NotEqual},
});
inline constexpr auto functions = std::to_array<Operation>({
    {"exp", ExprOp::Exp},
    {"exp2", ExprOp::Exp2},
    {"log", ExprOp::Log},
    {"log2", ExprOp::Log2},
    {"log1p", ExprOp::Log1p},
    {"tanh", ExprOp::Tanh},
    {"sigmoid", ExprOp::Sigmoid},
    {"erf", ExprOp::Erf},
    {"sqrt", ExprOp::Sqrt},
    {"rsqrt", ExprOp::Rsqrt},
    {"sin", ExprOp::Sin},
    {"cos", ExprOp::Cos},
    {"atan", ExprOp::Atan},
    {"floor", ExprOp::Floor},
    {"ceil", ExprOp::Ceil},
    {"abs", ExprOp::Abs, Int},
    {"min", ExprOp::Min, Int, 2},
    {"max", ExprOp::Max, Int, 2},
    {"clamp", ExprOp::Clamp, Int, 3},
    {"where", ExprOp::Select, Bool, 3},
    {"float", ExprOp::Cast, Float},
    {"int", ExprOp::Cast, Int},
    {"f64", ExprOp::Cast, Double},
    {"bf16", ExprOp::RoundToBf16},
    {"f16", ExprOp::RoundToF16},
    {"detach", ExprOp::WithGradient},
    {"with_gradient", ExprOp::WithGradient, Float, 2},
});
inline constexpr auto reductions = std::to_array<Operation>({
    {"sum", ExprOp::Add, Int},
    {"any", ExprOp::Or, Bool},
    {"all", ExprOp::And, Bool},
});

inline const Operation* find(std::span<const Operation> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Operation::name);
  return found == table.end() ? nullptr : &*found;
}

} // namespace samebits::operations
