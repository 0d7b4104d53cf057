// Appends the backward pass to a graph. Every sum over positions that it makes is unordered.

#include "ir/module.h"
#include "passes/graph/adjoint.h"
#include "passes/passes.h"

#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/TypeSwitch.h>

namespace samebits::passes {
namespace {

using attn::Variable;

class Differentiation {
public:
  explicit Differentiation(attn::GraphOp graph) : emit(graph) {
    nodes = llvm::map_to_vector(*graph.getBody(), [](Operation& op) { return &op; });
    emit.setInsertionPointToEnd(graph.getBody());
  }

  LogicalResult run() {
    findWanted();
    attn::BackwardOp::create(emit);
    for (Operation* node : llvm::reverse(nodes)) {
      emit.setLoc(node->getLoc());
      if (auto attention = dyn_cast<attn::AttentionOp>(node);
          attention && attention.getPageTable() && isReached(node))
        return node->emitError("paged attention is forward only, but a gradient is wanted through it");
      llvm::TypeSwitch<Operation*>(node)
          .Case<attn::OutputOp, attn::WantGradientOp>([&](auto op) { visit(op); })
          .Case<attn::AttentionOp, attn::MatmulOp, attn::MapOp, attn::ReduceOp, attn::JoinOp>([&](auto op) {
            if (isReached(op))
              visit(op);
          });
    }
    return success();
  }

private:
  /// The tensors through which a gradient can flow to an input that wants one.
  void findWanted() {
    for (Operation* node : nodes) {
      if (auto want = dyn_cast<attn::WantGradientOp>(node))
        wanted.insert(want.getTensor());
      bool readsWanted = false;
      node->walk([&](Operation* op) {
        readsWanted |= llvm::any_of(op->getOperands(), [&](Value x) { return wanted.contains(x); });
      });
      for (const Value result : node->getResults())
        if (auto type = dyn_cast<attn::TensorType>(result.getType());
            readsWanted && type && type.getElementType().isFloat())
          wanted.insert(result);
    }
  }

  bool isReached(Operation* node) const {
    return llvm::any_of(node->getResults(), [&](Value result) { return parts.contains(result); });
  }

  Value map(Type type, function_ref<Scalar(ArrayRef<Scalar>)> element) {
    auto op = attn::MapOp::create(emit, type);
    emit.fill(op.getElement(), {}, [&](Block&) {
      attn::YieldOp::create(emit, element(indicesOf(emit, op.getType().getRank())).value());
    });
    return op;
  }

  /// The whole gradient of a tensor, once all its readers have been visited.
  Value gradientOf(Value tensor) {
    const Values all = parts.lookup(tensor);
    if (all.size() == 1)
      return all.front();
    const attn::TensorType type = attn::typeOf(tensor);
    const Type scalar = attn::scalarTypeOf(type.getElementType());
    // A kernel has room for the addresses and strides of only so many. Between kernels the sum is unrounded.
    Values terms;
    auto addUp = [&](Type result) {
      return map(result, [&](ArrayRef<Scalar> indices) {
        Scalar sum = emit.constant(scalar, 0);
        for (const Value term : terms)
          sum = sum + loadInside(emit, term, indices);
        return sum;
      });
    };
    for (const Value part : all) {
      if (terms.size() == attn::maxTensorsInKernel)
        terms = {addUp(attn::TensorType::get(emit.getContext(), type.getDims(), scalar))};
      terms.push_back(part);
    }
    return addUp(type);
  }

  /// Adds a part to the gradient of `tensor`, from the terms that `body` accumulates over `domain`.
  void scatter(Value tensor, ArrayRef<int64_t> domain, function_ref<void(ArrayRef<Scalar>)> body) {
    auto op = attn::ScatterOp::create(emit, tensor.getType(), domain, attn::Order::Unordered);
    emit.fill(op.getTerms(), {}, [&](Block&) {
      body(indicesOf(emit, domain.size()));
      attn::YieldOp::create(emit, ValueRange());
    });
    parts[tensor].push_back(op);
  }

  void accumulate(int sum, Scalar term, Scalar inside, ArrayRef<Scalar> indices) {
    attn::AccumulateOp::create(emit, sum, term.value(), inside.value(), valuesOf(indices));
  }

  /// Hands `adjoint` back to the element that `load` read.
  void accumulateInto(int sum, attn::LoadOp load, RegionCopy& copy, const Adjoint& adjoint) {
    accumulate(sum, adjoint.gradient, adjoint.live && copy[load.getInside()],
               llvm::map_to_vector(load.getIndices(), [&](Value index) { return copy[index]; }));
  }

  void visit(attn::OutputOp op) {
    if (wanted.contains(op.getTensor()))
      parts[op.getTensor()].push_back(
          attn::InputOp::create(emit, op.getTensor().getType(), op.getId(), true));
  }

  void visit(attn::WantGradientOp op) {
    attn::OutputOp::create(emit, gradientOf(op.getTensor()), op.getId(), true);
    op.erase();
  }

  void visit(attn::MatmulOp op) {
    const Value gradient = gradientOf(op.getOut());
    const Type element = op.getLhs().getType().getElementType();
    const Value operand =
        op.getType().getElementType() == element
            ? gradient
            : map(attn::TensorType::get(emit.getContext(), op.getType().getDims(), element),
                  [&](ArrayRef<Scalar> indices) { return loadInside(emit, gradient, indices); });
    auto product = [&](Value of, Value other, bool sumsOverRows) {
      if (wanted.contains(of))
        parts[of].push_back(attn::MatmulOp::create(emit, of.getType(), operand, other, Value(),
                                                   op.getOffsets(), sumsOverRows, true, op.getGrouped()));
    };
    product(op.getLhs(), op.getRhs(), false);
    product(op.getRhs(), op.getLhs(), true);
    if (wanted.contains(op.getBias()))
      scatter(op.getBias(), op.getType().getDims(), [&](ArrayRef<Scalar> indices) {
        accumulate(0, loadInside(emit, gradient, indices), emit.boolean(true), indices.back());
      });
  }

  void visit(attn::MapOp op) {
    const Value gradient = gradientOf(op.getOut());
    visitLoads(op.getElement(), [&](ArrayRef<Scalar> indices, Scalar /*element*/) {
      return Adjoint{loadInside(emit, gradient, indices), emit.boolean(true)};
    });
  }

  void visit(attn::JoinOp op) {
    const Value gradient = gradientOf(op.getOut());
    for (const Value part : op.getParts())
      parts[part].push_back(
          sliceOf(emit, gradient, op.firstColumnOf(part), attn::typeOf(part).getDims().back()));
  }

  void visit(attn::ReduceOp op) {
    const Value gradient = gradientOf(op.getOut());
    if (op.getKind() == attn::Reduction::Max)
      return visitMaximum(op, gradient);
    visitLoads(op.getTerm(), [&](ArrayRef<Scalar> indices, Scalar /*term*/) {
      // The sum may have stood on a side not taken, which must hand back no NaN.
      const Scalar seed = loadInside(emit, gradient, indices.drop_back());
      return Adjoint{seed, ne(seed, 0)};
    });
  }

  /// The terms that tie for a maximum share its gradient equally.
  void visitMaximum(attn::ReduceOp op, Value gradient) {
    auto wins = [&](ArrayRef<Scalar> indices, Scalar term) {
      return eq(term, loadInside(emit, op.getOut(), indices.drop_back()));
    };
    auto ties = attn::ReduceOp::create(emit, op.getType(), attn::Reduction::Sum, op.getDomain());
    emit.fill(ties.getTerm(), {}, [&](Block&) {
      const Scalars indices = indicesOf(emit, op.getDomain().size());
      attn::YieldOp::create(emit, wins(indices, RegionCopy(emit, op.getTerm()).results()[0]).f32().value());
    });
    visitLoads(op.getTerm(), [&](ArrayRef<Scalar> indices, Scalar term) {
      const Scalar seed = loadInside(emit, gradient, indices.drop_back());
      return Adjoint{seed / loadInside(emit, ties, indices.drop_back()), ne(seed, 0) && wins(indices, term)};
    });
  }

  /// Hands the adjoint of what `region` yields at each point back to the tensors that it loads from.
  void visitLoads(Region& region, function_ref<Adjoint(ArrayRef<Scalar> indices, Scalar yielded)> seedAt) {
    llvm::SetVector<Value> sources;
    for (attn::LoadOp load : region.getOps<attn::LoadOp>())
      if (wanted.contains(load.getTensor()))
        sources.insert(load.getTensor());
    for (const Value source : sources)
      scatter(source, attn::domainOf(region.getParentOp()), [&](ArrayRef<Scalar> indices) {
        RegionCopy copy(emit, region);
        const Adjoint seed = seedAt(indices, copy.results()[0]);
        emitAdjoints(region, copy, seed, [&](Operation* leaf, const Adjoint& adjoint) {
          if (auto load = cast<attn::LoadOp>(leaf); load.getTensor() == source)
            accumulateInto(0, load, copy, adjoint);
        });
      });
  }

  void visit(attn::AttentionOp op) {
    const Value outGradient = gradientOf(op.getOut());
    const Value lseGradient = parts.contains(op.getLse()) ? gradientOf(op.getLse()) : Value();
    const int64_t termCount =
        op.getRowState().getType().getDims().back() / attn::rowStateCount * attn::RowTermCount;
    const Value terms = attn::RowTermsOp::create(emit, op.getLse().getType().withAxis(termCount), op.getOut(),
                                                 outGradient, op.getRowState(), lseGradient);
    if (wanted.contains(op.getSinks()))
      visitSinks(op, terms);

    // What each sum is the gradient of: an operand, a captured tensor, or one load that a row shares.
    Values sources{op.getQuery(), op.getKey(), op.getValue()};
    Region scoreGrad;
    if (!op.getScoreMod().empty())
      emit.fill(scoreGrad, {}, [&](Block&) { differentiateScoreMod(op, sources); });

    SmallVector<int32_t> sums;
    SmallVector<Type> types;
    for (auto [sum, source] : llvm::enumerate(sources))
      if (const bool isRowSum = source.getDefiningOp<attn::LoadOp>(); isRowSum || wanted.contains(source)) {
        sums.push_back(sum);
        types.push_back(isRowSum ? op.getLse().getType() : source.getType());
      }
    const SmallVector<int32_t> orders(sums.size(), static_cast<int32_t>(attn::Order::Unordered));
    auto gradients =
        attn::AttentionGradOp::create(emit, types, op.getQuery(), op.getKey(), op.getValue(), outGradient,
                                      terms, op.getMask(), op.getWeighting(), op.getQueryOffsets(),
                                      op.getKeyOffsets(), op.getScaleInput(), op.getScale(), sums, orders);
    IRMapping mapping;
    op.getScoreMod().cloneInto(&gradients.getScoreMod(), mapping);
    gradients.getScoreGrad().takeBody(scoreGrad);
    for (auto [sum, gradient] : llvm::zip_equal(sums, gradients.getResults())) {
      if (auto load = sources[sum].getDefiningOp<attn::LoadOp>())
        scatterRowSums(op, load, gradient);
      else
        parts[sources[sum]].push_back(gradient);
    }
  }

  /// A sink weighs exp(sink - lse) in each row of its head, and has no value.
  void visitSinks(attn::AttentionOp op, Value terms) {
    scatter(op.getSinks(), op.getLse().getType().getDims(), [&](ArrayRef<Scalar> row) {
      const Scalar head = row[row.size() - 2];
      const Scalar sink = loadInside(emit, op.getSinks(), head);
      Scalars delta(row);
      delta.push_back(emit.i64(attn::DeltaTerm));
      const Scalar weight = emit.emit<math::ExpOp>(sink - loadInside(emit, op.getLse(), row));
      // The lse of a packed row's tail is 0, against which a weight may overflow.
      const Scalar rowDelta = loadInside(emit, terms, delta);
      accumulate(0, -(weight * rowDelta), ne(sink, -INFINITY) && ne(rowDelta, 0), head);
    });
  }

  void differentiateScoreMod(attn::AttentionOp op, Values& sources) {
    Region& mod = op.getScoreMod();
    const Dependence dependence(mod);
    auto isSharedByRow = [&](Value load) {
      // A packed row's number does not say which sequence it is in.
      return !dependence.onAny(load, {Variable::Score, Variable::KeyIndex}) &&
             !(op.getQueryOffsets() && dependence.onAny(load, {Variable::Batch, Variable::QueryIndex,
                                                               Variable::QueryLength, Variable::KeyLength}));
    };
    auto sumOf = [&](Value source) {
      if (!llvm::is_contained(llvm::drop_begin(sources, attn::FirstCaptured), source))
        sources.push_back(source);
      return static_cast<int>(std::find(sources.begin() + attn::FirstCaptured, sources.end(), source) -
                              sources.begin());
    };

    RegionCopy copy(emit, mod);
    Scalar scoreGradient;
    const Adjoint seed{variable(emit, Variable::ScoreGradient), emit.boolean(true)};
    emitAdjoints(mod, copy, seed, [&](Operation* leaf, const Adjoint& adjoint) {
      auto load = dyn_cast<attn::LoadOp>(leaf);
      if (!load)
        scoreGradient = scoreGradient.isSet() ? scoreGradient + adjoint.settled() : adjoint.settled();
      else if (wanted.contains(load.getTensor()) && isSharedByRow(load))
        accumulate(sumOf(load), adjoint.gradient, adjoint.live, {});
      else if (wanted.contains(load.getTensor()))
        accumulateInto(sumOf(load.getTensor()), load, copy, adjoint);
    });
    attn::YieldOp::create(emit, (scoreGradient.isSet() ? scoreGradient : emit.f32(0)).value());
  }

  /// Hands each row's sum to the element that `load` reads in that row.
  void scatterRowSums(attn::AttentionOp op, attn::LoadOp load, Value rowSums) {
    const ArrayRef<int64_t> domain = op.getLse().getType().getDims();
    scatter(load.getTensor(), domain, [&](ArrayRef<Scalar> row) {
      auto inRow = [&](Variable name) {
        switch (name) {
        case Variable::Batch: return row.front();
        case Variable::Head: return row[row.size() - 2];
        case Variable::QueryIndex: return row.back();
        case Variable::QueryLength: return extentOf(emit, domain.back());
        case Variable::KeyLength: return extentOf(emit, op.getKey().getType().getDims()[2]);
        default: return name == Variable::Score ? emit.f32(0) : emit.i64(0); // The load does not read these.
        }
      };
      RegionCopy copy(emit, op.getScoreMod(), [&](Operation* leaf, ValueRange) -> std::optional<Values> {
        if (auto name = dyn_cast<attn::VariableOp>(leaf))
          return Values{inRow(name.getVariable())};
        return std::nullopt;
      });
      accumulateInto(0, load, copy, {loadInside(emit, rowSums, row), emit.boolean(true)});
    });
  }

  Emitter emit;
  SmallVector<Operation*> nodes;
  llvm::DenseSet<Value> wanted;
  DenseMap<Value, Values> parts;
};

} // namespace

LogicalResult differentiate(ModuleOp module) {
  for (attn::GraphOp graph : module.getOps<attn::GraphOp>())
    if (failed(Differentiation(graph).run()))
      return failure();
  eraseDeadOps(module);
  return success();
}

} // namespace samebits::passes
