#include "tape/distributed/collective.h"

#include "ops/support.h"
#include "tape/distributed/agreement.h"
#include "tape/distributed/transfers.h"

namespace tape::detail::mpi {
namespace {

struct ExchangeKind {
  const char* name;
  Exchange transposed;
};

ExchangeKind describe(Exchange kind) {
  switch (kind) {
    case Exchange::all_reduce: return {"all_reduce", kind};
    case Exchange::average: return {"an average", kind};
    case Exchange::all_gather: return {"all_gather", Exchange::reduce_scatter};
    case Exchange::reduce_scatter: return {"a reduce-scatter", Exchange::all_gather};
    case Exchange::broadcast: return {"broadcast", Exchange::reduce};
    case Exchange::reduce: break;
  }
  return {"a reduce", Exchange::broadcast};
}

// A program runs its collectives again and again, and each rank traces it in a round of its own.
constexpr std::int64_t any_round = -1;
constexpr std::int64_t not_a_gradient = -2;

std::int64_t current_round(const Communicator& ranks) {
  return this_thread.tracer != nullptr ? any_round : ranks.rounds();
}

struct Collective {
  static constexpr const char* name = "collective";
  static constexpr RuleClass rule_class = RuleClass::linear;
  std::weak_ptr<Communicator> world;  // a tape may outlive it
  Exchange kind;
  std::int64_t root;
  // A derivative runs only on the ranks that need it. These two tell it from every other call of the same
  // shape, with which another rank would otherwise pair it in silence.
  std::int64_t round;                         // in which it first ran; forward mode runs it again
  std::int64_t gradient_of = not_a_gradient;  // the round of the op whose rule this is

  void attributes(AttributeList& list) const {
    list.identity(world.lock().get());
    list.choice("kind", kind,
                {"all_reduce", "average", "all_gather", "reduce_scatter", "broadcast", "reduce"});
    list("root", root)("round", round)("gradient_of", gradient_of);
  }

  static Structure structure() { return {OpKind::effect}; }

  std::shared_ptr<Communicator> communicator() const {
    std::shared_ptr<Communicator> alive = world.lock();
    if (!alive && round == any_round) fail("the World has ended, and this compiled function needs it");
    if (!alive) fail<GradientError>("the World has ended, and a collective's gradient needs it");
    return alive;
  }

  std::string call(const Communicator& ranks) const {
    std::string text = describe(kind).name;
    if (kind == Exchange::broadcast || kind == Exchange::reduce) text += fmt::format(" with root {}", root);
    if (round != any_round && round != ranks.rounds())
      return fmt::format("{} for the tangent of collective {}", text, round);
    if (gradient_of == not_a_gradient) return text;
    if (gradient_of == any_round) return text + " for the gradient of a compiled collective";
    return fmt::format("{} for the gradient of collective {}", text, gradient_of);
  }

  TensorSpec infer(Inputs in) const {
    Dims extents;
    if (kind == Exchange::all_gather) extents.push_back(communicator()->size());
    for (int axis = kind == Exchange::reduce_scatter ? 1 : 0; axis < in[0].rank(); ++axis)
      extents.push_back(in[0].shape[axis]);
    return in[0].with(extents);
  }

  Tensor evaluate(Inputs in) const {
    const std::shared_ptr<Communicator> ranks = communicator();
    const Tensor x = in.tensor(0);
    agree(*ranks, {call(*ranks), specs_of({&x, 1})});
    check_root(*ranks, root);
    if (kind == Exchange::all_reduce) require_number(x.dtype());
    element_count(infer(in).shape);
    return ranks->in_step([&] { return transfer(*ranks, x.to(Device::cpu())); }).to(x.device());
  }

  Tensor transfer(Communicator& ranks, const Tensor& x) const {
    switch (kind) {
      case Exchange::all_reduce: return reduce_on_all(ranks, Reduction::sum, x);
      case Exchange::average: return reduce_on_all(ranks, Reduction::mean, x);
      case Exchange::all_gather: return gather_from_all(ranks, x);
      case Exchange::reduce_scatter: return reduce_own_row(ranks, Reduction::sum, x);
      case Exchange::broadcast: return broadcast_from(ranks, x, static_cast<int>(root));
      case Exchange::reduce: break;
    }
    const Tensor total = reduce_on_all(ranks, Reduction::sum, x);
    return ranks.rank() == root ? total : zeros_like(total);
  }

  // One exchange for all the examples. The axis of the ranks stays in front of them.
  Tensor batch(Batch& x) const {
    if (kind == Exchange::reduce_scatter) x.replace(0, swap_axes(x[0], 0, 1));
    return kind == Exchange::all_gather ? swap_axes(x.run(*this), 0, 1) : x.run(*this);
  }

  void transpose(Pullback& pull) const {
    const Collective transposed{world, describe(kind).transposed, root, current_round(*communicator()),
                                round};
    pull.add(0, apply(transposed, pull.take_gradient()));
  }
};

}  // namespace

Tensor exchange(const std::shared_ptr<Communicator>& communicator, Exchange kind, const Tensor& x,
                std::int64_t root) {
  const Collective op{communicator, kind, root, current_round(*communicator)};
  // apply() would throw on this rank alone.
  if (!x.defined()) agree(*communicator, {op.call(*communicator) + " of an undefined tensor"});
  return apply(op, x);
}

void check_root(const Communicator& communicator, std::int64_t root) {
  if (root < 0 || root >= communicator.size())
    fail("the root is {}, but the ranks are 0 to {}", root, communicator.size() - 1);
}

}  // namespace tape::detail::mpi
