#include "passes/graph/index_forms.h"

namespace samebits::passes {
namespace {

/// No number in a form is larger, so that no product of two overflows.
constexpr int64_t largest = int64_t{1} << 28;

/// The least and the greatest value. A named extent stands for the most that it can be.
std::pair<int64_t, int64_t> rangeOf(const IndexForm& form) {
  std::pair range{form.origin, form.origin};
  for (const Digit& digit : form.digits)
    (digit.weight < 0 ? range.first : range.second) +=
        attn::isLiteral(digit.radix) ? digit.weight * (digit.radix - 1) : attn::maxNamedSize;
  return range;
}

std::optional<IndexForm> ifTame(IndexForm form) {
  llvm::erase_if(form.digits, [](const Digit& digit) { return digit.weight == 0 || digit.radix == 1; });
  const bool isTame = std::abs(form.origin) <= largest && form.digits.size() <= 8 &&
                      llvm::all_of(form.digits, [&](const Digit& digit) {
                        return attn::isLiteral(digit.radix) ? digit.radix > 0 && digit.radix <= largest &&
                                                                  std::abs(digit.weight) <= largest
                                                            : form.runsOver(digit.radix);
                      });
  return isTame ? std::optional(form) : std::nullopt;
}

IndexForm scaled(IndexForm form, int64_t factor) {
  form.origin *= factor;
  for (Digit& digit : form.digits)
    digit.weight *= factor;
  return form;
}

IndexForm sumOf(IndexForm a, const IndexForm& b) {
  a.origin += b.origin;
  for (const Digit& digit : b.digits) {
    // x - x // n * n leaves the lower digit of x.
    Digit* whole = llvm::find_if(a.digits, [&](const Digit& own) {
      return own.axis == digit.axis && own.divisor < digit.divisor && digit.divisor % own.divisor == 0 &&
             own.divisor * own.radix == digit.divisor * digit.radix &&
             digit.weight == -own.weight * (digit.divisor / own.divisor);
    });
    if (whole != a.digits.end())
      whole->radix = digit.divisor / whole->divisor;
    else
      a.digits.push_back(digit);
  }
  return a;
}

std::optional<IndexForm> quotientOf(const IndexForm& form, int64_t divisor) {
  if (const auto [low, high] = rangeOf(form); low >= 0 && high < divisor)
    return IndexForm();
  if (form.digits.size() != 1)
    return std::nullopt;
  const Digit& digit = form.digits.front();
  if (divisor <= 0 || !attn::isLiteral(digit.radix) || !form.runsOver(digit.radix) ||
      digit.radix % divisor != 0)
    return std::nullopt;
  return IndexForm{0, {{digit.axis, digit.divisor * divisor, digit.radix / divisor}}};
}

} // namespace

bool IndexForm::runsOver(int64_t extent) const {
  if (digits.empty())
    return origin == 0 && extent == 1;
  return origin == 0 && digits.size() == 1 && digits[0].weight == 1 && digits[0].radix == extent;
}

bool IndexForm::staysBelow(int64_t extent) const {
  return runsOver(extent) || (attn::isLiteral(extent) && rangeOf(*this).second < extent);
}

IndexForms::IndexForms(Region& region) : domain(attn::domainOf(region.getParentOp())) {
  for (Operation& op : region.getOps()) {
    if (op.getNumResults() != 1)
      continue;
    const Value result = op.getResult(0);
    if (const auto form = result.getType().isInteger(64) ? formOf(&op) : std::nullopt) {
      if (const auto tame = ifTame(*form))
        forms[result] = *tame;
    } else if (const auto truth = result.getType().isInteger(1) ? truthOf(&op) : std::nullopt) {
      truths[result] = *truth;
    }
  }
}

bool IndexForms::alwaysHolds(Value condition) const {
  return truths.lookup_or(condition, false) || mlir::matchPattern(condition, mlir::m_One());
}

std::optional<IndexForm> IndexForms::find(Value value) const {
  if (llvm::APInt constant; mlir::matchPattern(value, mlir::m_ConstantInt(&constant)))
    return constant.isSignedIntN(32) ? ifTame({constant.getSExtValue()}) : std::nullopt;
  const auto found = forms.find(value);
  return found == forms.end() ? std::nullopt : std::optional(found->second);
}

std::optional<IndexForm> IndexForms::formOf(Operation* op) const {
  if (auto index = dyn_cast<attn::IndexOp>(op))
    return IndexForm{0, {{index.getAxis(), 1, domain[index.getAxis()]}}};
  if (auto select = dyn_cast<arith::SelectOp>(op); select && truths.contains(select.getCondition()))
    return find(truths.at(select.getCondition()) ? select.getTrueValue() : select.getFalseValue());
  if (op->getNumOperands() != 2 || !op->getOperand(0).getType().isInteger(64))
    return std::nullopt;
  const std::optional<IndexForm> a = find(op->getOperand(0));
  const std::optional<IndexForm> b = find(op->getOperand(1));
  if (!a || !b)
    return std::nullopt;
  if (isa<arith::AddIOp, arith::SubIOp>(op))
    return sumOf(*a, scaled(*b, isa<arith::AddIOp>(op) ? 1 : -1));
  if (!b->digits.empty())
    return std::nullopt;
  if (isa<arith::MulIOp>(op))
    return scaled(*a, b->origin);
  if (isa<arith::FloorDivSIOp>(op))
    return quotientOf(*a, b->origin);
  const bool isUnclamped = (isa<arith::MaxSIOp>(op) && rangeOf(*a).first >= b->origin) ||
                           (isa<arith::MinSIOp>(op) && rangeOf(*a).second <= b->origin);
  return isUnclamped ? a : std::nullopt;
}

/// Knows the comparisons that guard a load.
std::optional<bool> IndexForms::truthOf(Operation* op) const {
  if (isa<arith::AndIOp>(op) && llvm::all_of(op->getOperands(), [&](Value x) { return alwaysHolds(x); }))
    return true;
  auto comparison = dyn_cast<arith::CmpIOp>(op);
  const auto form =
      comparison && comparison.getLhs().getType().isInteger(64) ? find(comparison.getLhs()) : std::nullopt;
  if (!form ||
      !llvm::is_contained({arith::CmpIPredicate::slt, arith::CmpIPredicate::sge}, comparison.getPredicate()))
    return std::nullopt;
  const bool whenBelow = comparison.getPredicate() == arith::CmpIPredicate::slt;
  if (auto size = comparison.getRhs().getDefiningOp<attn::SizeOp>())
    return form->runsOver(~int64_t{size.getId()}) ? std::optional(whenBelow) : std::nullopt;
  const std::optional<IndexForm> bound = find(comparison.getRhs());
  if (!bound)
    return std::nullopt;
  if (rangeOf(*form).second < rangeOf(*bound).first)
    return whenBelow;
  return rangeOf(*form).first >= rangeOf(*bound).second ? std::optional(!whenBelow) : std::nullopt;
}

std::optional<Indexing> IndexForms::indexing(ValueRange indices, attn::TensorType tensor) const {
  Indexing result;
  for (auto [index, extent] : llvm::zip_equal(indices, tensor.getDims())) {
    const std::optional<IndexForm> form = find(index);
    if (!form || rangeOf(*form).first < 0 || !form->staysBelow(extent))
      return std::nullopt;
    result.push_back(*form);
  }
  return result;
}

bool determinesPoint(const Indexing& indexing, ArrayRef<int64_t> domain) {
  SmallVector<Digit> digits;
  for (const IndexForm& form : indexing)
    llvm::append_range(digits, form.digits);
  llvm::sort(digits, [](const Digit& a, const Digit& b) { return a.divisor < b.divisor; });
  SmallVector<int64_t> covered(domain.size(), 1);
  for (const Digit& digit : digits) {
    if (covered[digit.axis] != digit.divisor)
      return false;
    covered[digit.axis] *= digit.radix;
  }
  return ArrayRef(covered) == domain;
}

bool walks(const Indexing& indexing, ArrayRef<unsigned> axes, ArrayRef<int64_t> domain) {
  return llvm::equal(indexing, axes, [&](const IndexForm& form, unsigned axis) {
    return form.runsOver(domain[axis]) && (form.digits.empty() || form.digits[0].axis == axis);
  });
}

} // namespace samebits::passes
