// Assembly text to operands and modifiers.
#include "emulator/isa/instruction.h"

#include <algorithm>
#include <charconv>

namespace samebits::emulator {
namespace {

bool consume(std::string_view& text, std::string_view prefix, std::string_view suffix = "") {
  if (text.size() < prefix.size() + suffix.size() || !text.starts_with(prefix) || !text.ends_with(suffix))
    return false;
  text = text.substr(prefix.size(), text.size() - prefix.size() - suffix.size());
  return true;
}

std::optional<int64_t> parseInteger(std::string_view text) {
  const bool negative = consume(text, "-");
  const int base = consume(text, "0x") ? 16 : 10;
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  if (error != std::errc() || end != text.end())
    return std::nullopt;
  return static_cast<int64_t>(negative ? -value : value);
}

/// Splits at spaces and commas outside brackets.
std::vector<std::string_view> tokenize(std::string_view text) {
  std::vector<std::string_view> tokens;
  size_t start = 0;
  int depth = 0;
  for (size_t i = 0; i <= text.size(); ++i) {
    const char c = i < text.size() ? text[i] : ' ';
    depth += (c == '(' || c == '[') - (c == ')' || c == ']');
    if (depth > 0 || (c != ' ' && c != ',' && c != '\t'))
      continue;
    if (i > start)
      tokens.push_back(text.substr(start, i - start));
    start = i + 1;
  }
  return tokens;
}

bool parseRegister(std::string_view text, Operand& operand) {
  struct Span {
    std::string_view name;
    int first, count;
  };
  static constexpr Span named[] = {
      {"vcc", reg::vcc, 2},     {"vcc_lo", reg::vcc, 1},     {"vcc_hi", reg::vcc + 1, 1},
      {"exec", reg::exec, 2},   {"exec_lo", reg::exec, 1},   {"exec_hi", reg::exec + 1, 1},
      {"flat_scratch", 102, 2}, {"flat_scratch_lo", 102, 1}, {"flat_scratch_hi", 103, 1},
      {"xnack_mask", 104, 2},   {"xnack_mask_lo", 104, 1},   {"xnack_mask_hi", 105, 1},
      {"m0", reg::m0, 1}};
  static constexpr Span files[] = {
      {"v", reg::firstVector, 256}, {"s", 0, 106}, {"a", reg::firstAccumulator, 256}, {"ttmp", 108, 16}};
  const auto found = [&](int64_t first, int64_t count) {
    operand.kind = Operand::Kind::Register;
    operand.first = static_cast<int>(first);
    operand.count = static_cast<int>(count);
    return true;
  };
  for (const Span& file : files) {
    std::string_view range = text;
    if (!consume(range, file.name))
      continue;
    consume(range, "[", "]");
    const size_t colon = range.find(':');
    const auto low = parseInteger(range.substr(0, colon));
    const auto high = colon == std::string_view::npos ? low : parseInteger(range.substr(colon + 1));
    if (low && high && *low >= 0 && *low <= *high && *high < file.count)
      return found(file.first + *low, *high - *low + 1);
  }
  const auto* span = std::ranges::find(named, text, &Span::name);
  return span != std::end(named) && found(span->first, span->count);
}

bool parseConstant(std::string_view text, Operand& operand) {
  consume(text, "lit(", ")");
  if (const auto integer = parseInteger(text)) {
    operand.kind = Operand::Kind::Integer;
    operand.integer = *integer;
    return true;
  }
  const auto [end, error] = std::from_chars(text.begin(), text.end(), operand.real);
  operand.kind = Operand::Kind::Float;
  return error == std::errc() && end == text.end();
}

std::optional<Operand> parseOperand(std::string_view text) {
  Operand operand;
  if (text == "off")
    return operand;
  const bool isNumber = text.size() > 1 && text[1] >= '0' && text[1] <= '9';
  operand.signExtend = consume(text, "sext(", ")");
  operand.negate = consume(text, "neg(", ")") || (!isNumber && consume(text, "-"));
  operand.absolute = consume(text, "|", "|");
  if (parseRegister(text, operand) || parseConstant(text, operand))
    return operand;
  if (!text.starts_with("src_") && text != "null")
    return std::nullopt;
  operand.kind = Operand::Kind::Special;
  operand.special = text;
  return operand;
}

} // namespace

Instruction parseInstruction(std::string_view text) {
  Instruction instruction;
  const std::vector<std::string_view> tokens = tokenize(text);
  // LLVM marks an operand that the instruction cannot take with a comment.
  if (tokens.empty() || text.find("/*") != std::string_view::npos) {
    instruction.text = "(not an instruction)";
    return instruction;
  }
  instruction.text = std::string(tokens.front().begin(), tokens.back().end());
  std::string_view mnemonic = tokens.front();
  instruction.dpp = consume(mnemonic, "", "_dpp");
  instruction.sdwa = consume(mnemonic, "", "_sdwa");
  if (!consume(mnemonic, "", "_e32"))
    consume(mnemonic, "", "_e64");
  instruction.mnemonic = mnemonic;
  for (size_t i = 1; i < tokens.size(); ++i) {
    if (auto operand = parseOperand(tokens[i])) {
      instruction.operands.push_back(std::move(*operand));
      continue;
    }
    const size_t colon = tokens[i].find(':');
    instruction.modifiers.emplace_back(tokens[i].substr(0, colon),
                                       colon == std::string_view::npos ? "" : tokens[i].substr(colon + 1));
  }
  classify(instruction);
  return instruction;
}

std::optional<std::string_view> Instruction::word(std::string_view modifier) const {
  for (const auto& [name, value] : modifiers)
    if (name == modifier)
      return value;
  return std::nullopt;
}

int64_t Instruction::number(std::string_view modifier, int64_t absent) const {
  return parseInteger(word(modifier).value_or("")).value_or(absent);
}

uint32_t Instruction::list(std::string_view modifier, uint32_t absent, int bitsPerItem) const {
  const auto items = word(modifier);
  if (!items)
    return absent;
  uint32_t packed = 0;
  int shift = 0;
  for (const char c : *items)
    if (c >= '0' && c <= '9') {
      packed |= (c - '0') << shift;
      shift += bitsPerItem;
    }
  return packed;
}

} // namespace samebits::emulator
