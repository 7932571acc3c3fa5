// An op is a struct: its attributes, and all that there is to know about it.
//
//   name         its own, from primitives.h
//   attributes   lists its members, if it has any
//   infer        every check of shapes and dtypes, with no data
//   compute      calls a kernel. Or `view`, to share the input's buffer; both, if `view` may decline; or
//                `evaluate`, to run other ops unrecorded
//   rule_class   with the rule that the class asks for. Without them the op does not compile
//   batch        the op on many examples at once, for vmap: see batch.h. Without it the op does not compile
//   saves        what the rule reads: a Saves, or a function of the inputs that need gradients
//   reusable     optional: the inputs whose buffer `compute` can also write
//   element_op   optional: the ElementOp that is all there is to do, when the inputs are floats of one spec
//   structure    optional: what compile() may assume of it. Without one the op is run as it is
//
// An op with several outputs gives Specs from `infer`, and its `compute` takes Views. Its output i may reuse
// only its input i. It is `general` or `not_differentiable`.
//
// docs/adding-an-op.md explains the classes, and ops/concat.cpp is the example to start from.
#pragma once

#include <concepts>
#include <optional>

#include "tape/core/backend.h"
#include "tape/dispatch/attributes.h"
#include "tape/dispatch/output.h"
#include "tape/dispatch/primitives.h"
#include "tape/dispatch/rule.h"
#include "tape/dispatch/structure.h"

namespace tape::detail {

class Batch;
class Boundary;  // in batch/boundary.h

enum class RuleClass : std::uint8_t {
  not_differentiable,
  linear,       // `transpose`; forward mode runs the op on the tangents
  elementwise,  // `times_partial`, which serves both modes; undefined stands for zero
  bilinear,     // `transpose`; forward mode runs the op once for each tangent
  general       // `vjp`, and `jvp` if it pays; otherwise forward mode is the vjp of the vjp
};

template <class Op>
concept HasTranspose = requires(const Op op, Pullback& pull) { op.transpose(pull); };
template <class Op>
concept HasPartials = requires(const Op op, const SavedValues& saved) {
  { op.times_partial(std::size_t{}, Tensor(), saved) } -> std::same_as<Tensor>;
};
template <class Op>
concept HasVjp = requires(const Op op, Pullback& pull) { op.vjp(pull); };
template <class Op>
concept HasJvp = requires(const Op op, const SavedValues& saved) { op.jvp(Tensor(), saved); };

template <class Op>
concept HasRule =
    Op::rule_class == RuleClass::not_differentiable ||
    ((Op::rule_class == RuleClass::linear || Op::rule_class == RuleClass::bilinear) && HasTranspose<Op>) ||
    (Op::rule_class == RuleClass::elementwise && HasPartials<Op>) ||
    (Op::rule_class == RuleClass::general && HasVjp<Op>);

template <class Op>
concept BatchesInputs = requires(const Op op, Batch& batch) { op.batch(batch); };
// An op whose outputs come from a user's function gives the op that stands for it outside the vmap.
template <class Op>
concept BatchesRule = requires(const Op op, const Boundary& boundary) {
  { op.batch(boundary) } -> std::same_as<Op>;
};

template <class Op>
concept Computes =
    requires(const Op op, Backend& backend, Inputs in, const View& out) { op.compute(backend, in, out); };
template <class Op>
concept MakesView = requires(const Op op, const TensorImpl& x, const TensorSpec& out) { op.view(x, out); };
template <class Op>
concept Evaluates = requires(const Op op, Inputs in) { op.evaluate(in); };

template <class Op>
concept HasOneOutput = (Computes<Op> || MakesView<Op> || Evaluates<Op>) && requires(const Op op, Inputs in) {
  { op.infer(in) } -> std::same_as<TensorSpec>;
};
template <class Op>
concept HasSeveralOutputs =
    (Op::rule_class == RuleClass::general || Op::rule_class == RuleClass::not_differentiable) &&
    requires(const Op op, Backend& backend, Inputs in, Views out) {
      { op.infer(in) } -> std::same_as<Specs>;
      op.compute(backend, in, out);
    };

template <class Op>
concept ListsAttributes = requires(const Op op, AttributeList& list) { op.attributes(list); };

// Only a test's op is `unlisted`.
template <class Op>
concept Recordable =
    HasRule<Op> && (BatchesInputs<Op> || BatchesRule<Op>) && (std::is_empty_v<Op> || ListsAttributes<Op>) &&
    (is_primitive(Op::name) || requires { Op::unlisted; });
template <class Op>
concept OpDescriptor = Recordable<Op> && BatchesInputs<Op> && (HasOneOutput<Op> || HasSeveralOutputs<Op>);

// An op's struct with its type erased, so that apply() and the tapes are compiled once. An OpType and a copy
// of the attributes are enough to run the op again.
struct OpType {
  const char* name;
  RuleClass rule_class;
  std::size_t attribute_bytes;
  void (*copy)(const void* op, void* to) = nullptr;                        // null if there are no attributes
  void (*destroy)(void* op) noexcept = nullptr;                            // null if trivial
  void (*list_attributes)(const void* op, AttributeList& list) = nullptr;  // null if there are none
  Saves (*saves)(const void* op, InputMask needs) = nullptr;
  Tensor (*times_partial)(const void* op, std::size_t input, Tensor&& factor,
                          const SavedValues& saved) = nullptr;
  void (*vjp)(const void* op, Pullback& pull) = nullptr;
  Tensor (*jvp)(const void* op, Tensor&& tangent,
                const SavedValues& saved) = nullptr;  // for ops of one input
  // One of these two pairs is set, unless the outputs come from a user's function.
  Specs (*infer_several)(const void* op, Inputs in) = nullptr;
  TensorList (*run_several)(const void* op, const Inputs& in, const Specs& specs) = nullptr;
  TensorSpec (*infer)(const void* op, Inputs in) = nullptr;
  Tensor (*run)(const void* op, const Inputs& in, const TensorSpec& spec) = nullptr;
  // Into outputs that the caller has placed. Null for an op that has no `compute`.
  void (*compute)(const void* op, Backend& backend, const Inputs& in, Views out) = nullptr;
  TensorList (*batch)(const void* op, Batch& batch) = nullptr;
  Structure (*structure)(const void* op) = nullptr;  // null if it is opaque
  InputMask reusable = 0;
  bool crosses_devices = false;
  std::optional<ElementOp> element_op{};
};

template <class Op>
constexpr InputMask reusable_inputs() {
  if constexpr (requires { Op::reusable; }) return Op::reusable;
  return 0;
}

template <HasOneOutput Op>
Tensor run_op(const Op& op, const Inputs& in, const TensorSpec& spec) {
  if constexpr (Evaluates<Op>) {
    return evaluate_unrecorded(
        [](const void* self, Inputs inputs) { return static_cast<const Op*>(self)->evaluate(inputs); }, &op,
        in);
  } else if constexpr (!Computes<Op>) {
    return view_output(in, op.view(in[0], spec));
  } else {
    if constexpr (MakesView<Op>) {
      if (const std::optional<View> view = op.view(in[0], spec)) return view_output(in, *view);
    }
    Output out(in, reusable_inputs<Op>(), spec);
    op.compute(backend_for(spec.device), in, out.view());
    return out.finish(requires { Op::updates_piecewise; });
  }
}

TensorList listed(Tensor&& output);
inline TensorList listed(TensorList&& outputs) { return std::move(outputs); }

template <Recordable Op>
consteval OpType describe_op() {
  static_assert(alignof(Op) <= alignof(void*));
  OpType type{Op::name, Op::rule_class, std::is_empty_v<Op> ? 0 : sizeof(Op)};
  if constexpr (!std::is_empty_v<Op>) {
    type.copy = [](const void* op, void* to) { new (to) Op(*static_cast<const Op*>(op)); };
    type.list_attributes = [](const void* op, AttributeList& list) {
      static_cast<const Op*>(op)->attributes(list);
    };
  }
  if constexpr (!std::is_trivially_destructible_v<Op>) {
    type.destroy = [](void* op) noexcept { static_cast<Op*>(op)->~Op(); };
  }
  type.saves = []([[maybe_unused]] const void* op, [[maybe_unused]] InputMask needs) -> Saves {
    if constexpr (requires(const Op self) { self.saves(needs); }) {
      return static_cast<const Op*>(op)->saves(needs);
    } else if constexpr (requires { Op::saves; }) {
      return Op::saves;
    } else {
      return {};
    }
  };
  if constexpr (Op::rule_class == RuleClass::elementwise) {
    type.times_partial = [](const void* op, std::size_t input, Tensor&& factor, const SavedValues& saved) {
      return static_cast<const Op*>(op)->times_partial(input, std::move(factor), saved);
    };
  } else if constexpr (Op::rule_class == RuleClass::general) {
    type.vjp = [](const void* op, Pullback& pull) { static_cast<const Op*>(op)->vjp(pull); };
  } else if constexpr (Op::rule_class != RuleClass::not_differentiable) {
    type.vjp = [](const void* op, Pullback& pull) { static_cast<const Op*>(op)->transpose(pull); };
  }
  if constexpr (HasJvp<Op>) {
    type.jvp = [](const void* op, Tensor&& tangent, const SavedValues& saved) {
      return static_cast<const Op*>(op)->jvp(std::move(tangent), saved);
    };
  }
  if constexpr (HasSeveralOutputs<Op>) {
    type.infer_several = [](const void* op, Inputs in) { return static_cast<const Op*>(op)->infer(in); };
    type.run_several = [](const void* op, const Inputs& in, const Specs& specs) {
      Outputs out(in, reusable_inputs<Op>(), specs);
      static_cast<const Op*>(op)->compute(backend_for(specs[0].device), in, out.views());
      return out.finish();
    };
  } else if constexpr (HasOneOutput<Op>) {
    type.infer = [](const void* op, Inputs in) { return static_cast<const Op*>(op)->infer(in); };
    type.run = [](const void* op, const Inputs& in, const TensorSpec& spec) {
      return run_op(*static_cast<const Op*>(op), in, spec);
    };
  }
  if constexpr (HasSeveralOutputs<Op>) {
    type.compute = [](const void* op, Backend& backend, const Inputs& in, Views out) {
      static_cast<const Op*>(op)->compute(backend, in, out);
    };
  } else if constexpr (Computes<Op>) {
    type.compute = [](const void* op, Backend& backend, const Inputs& in, Views out) {
      static_cast<const Op*>(op)->compute(backend, in, *out[0]);
    };
  }
  if constexpr (BatchesInputs<Op>) {
    type.batch = [](const void* op, Batch& batch) -> TensorList {
      return listed(static_cast<const Op*>(op)->batch(batch));
    };
  }
  if constexpr (requires(const Op op) { op.structure(); }) {
    type.structure = [](const void* op) -> Structure { return static_cast<const Op*>(op)->structure(); };
  }
  type.reusable = reusable_inputs<Op>();
  type.crosses_devices = requires { Op::crosses_devices; };
  if constexpr (requires { Op::element_op; }) type.element_op = Op::element_op;
  return type;
}

template <Recordable Op>
inline constexpr OpType op_type = describe_op<Op>();

// An op's type and attributes, which it does not own.
struct OpRef {
  OpRef(const OpType* of, const void* op) : type(of), attributes(op) {}
  template <OpDescriptor Op>
  OpRef(const Op& op) : type(&op_type<Op>), attributes(&op) {}

  // Equal ops give equal results from equal inputs.
  bool operator==(const OpRef& other) const;
  std::uint64_t hash() const;
  // "concat(axis=1, extents=[2, 3])"
  std::string text() const;
  AttributeList listed_attributes(bool with_text) const;

  const OpType* type;
  const void* attributes;
};

}  // namespace tape::detail
