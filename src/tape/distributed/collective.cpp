#include "tape/distributed/collective.h"

#include "ops/support.h"
#include "tape/dispatch/lasting_effects.h"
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

std::shared_ptr<Communicator> still_alive(const std::weak_ptr<Communicator>& world) {
  std::shared_ptr<Communicator> alive = world.lock();
  if (!alive)
    fail<GradientError>("the World has ended, but a collective's gradient or compiled call needs it");
  return alive;
}

// A derivative runs only on the ranks that need it. A ticket tells it from every other call of the same
// shape, with which another rank would otherwise pair it in silence. It holds the round in which a collective
// first runs, and the round of the collective whose gradient that is, or -1. It is data and no attribute, so
// that each run of a program has its own. This op makes one from that of the differentiated collective.
struct Ticket {
  static constexpr const char* name = "ticket";
  static constexpr RuleClass rule_class = RuleClass::not_differentiable;
  std::weak_ptr<Communicator> world;

  void attributes(AttributeList& list) const { list.identity(world.lock().get()); }
  static Structure structure() { return {OpKind::effect}; }
  static TensorSpec infer(Inputs in) { return in[0].with(Shape{2}); }
  Tensor batch(Batch& x) const { return x.run(*this); }

  Tensor evaluate(Inputs in) const {
    const DeviceScope scope(in[0].device);
    return tensor<std::int64_t>({still_alive(world)->rounds(), in.tensor(0).to_vector<std::int64_t>()[0]});
  }
};

// Its inputs are the tensor and a ticket.
struct Collective {
  static constexpr const char* name = "collective";
  static constexpr RuleClass rule_class = RuleClass::linear;
  static constexpr Saves saves{.inputs = input_bit(1)};
  std::weak_ptr<Communicator> world;  // a tape or a program may outlive it
  Exchange kind;
  std::int64_t root;

  void attributes(AttributeList& list) const {
    list.identity(world.lock().get());
    list.choice("kind", kind,
                {"all_reduce", "average", "all_gather", "reduce_scatter", "broadcast", "reduce"});
    list("root", root);
  }

  static Structure structure() { return {OpKind::effect}; }

  std::string call() const {
    const bool has_root = kind == Exchange::broadcast || kind == Exchange::reduce;
    return has_root ? fmt::format("{} with root {}", describe(kind).name, root) : describe(kind).name;
  }

  // Forward mode runs the op again with the same ticket.
  std::string call(const Tensor& ticket, std::int64_t round) const {
    const std::vector<std::int64_t> rounds = ticket.to_vector<std::int64_t>();
    if (rounds[0] != round) return fmt::format("{} for the tangent of collective {}", call(), rounds[0]);
    return rounds[1] < 0 ? call() : fmt::format("{} for the gradient of collective {}", call(), rounds[1]);
  }

  TensorSpec infer(Inputs in) const {
    Dims extents;
    if (kind == Exchange::all_gather) extents.push_back(still_alive(world)->size());
    for (int axis = kind == Exchange::reduce_scatter ? 1 : 0; axis < in[0].rank(); ++axis)
      extents.push_back(in[0].shape[axis]);
    return in[0].with(extents);
  }

  Tensor evaluate(Inputs in) const {
    const std::shared_ptr<Communicator> ranks = still_alive(world);
    const Tensor x = in.tensor(0);
    agree(*ranks, {call(in.tensor(1), ranks->rounds()), specs_of({&x, 1})});
    check_root(*ranks, root);
    if (kind == Exchange::all_reduce) require_number(x.dtype());
    element_count(infer(in).shape);
    LastingEffects::note([world = world] {
      if (const std::shared_ptr<Communicator> alive = world.lock()) alive->note_undone_call();
    });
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
    const Tensor ticket = apply(Ticket{world}, pull.input(1));
    pull.add(0, apply(Collective{world, describe(kind).transposed, root}, pull.take_gradient(), ticket));
  }
};

}  // namespace

Tensor exchange(const std::shared_ptr<Communicator>& communicator, Exchange kind, const Tensor& x,
                std::int64_t root) {
  const Collective op{communicator, kind, root};
  // apply() would throw on this rank alone.
  if (!x.defined()) agree(*communicator, {op.call() + " of an undefined tensor"});
  return apply(op, x, apply(Ticket{communicator}, constant(-1, {Shape{2}, DType::int64, x.device()})));
}

void check_root(const Communicator& communicator, std::int64_t root) {
  if (root < 0 || root >= communicator.size())
    fail("the root is {}, but the ranks are 0 to {}", root, communicator.size() - 1);
}

}  // namespace tape::detail::mpi
