#include "tape/autodiff/forward_rules.h"

#include "ops/pullback.h"
#include "ops/support.h"
#include "tape/autodiff/partials.h"
#include "tape/autodiff/recorder.h"

namespace tape::detail {
namespace {

Tensor take_tangent(const Edge& edge) { return std::move(edge.slot->derivative); }

void add_term(Tensor& total, Tensor term) {
  if (term.defined()) total = total.defined() ? std::move(total) + std::move(term) : std::move(term);
}

Tensor linear_tangent(OpRef op, std::span<const Edge> inputs) {
  TensorList arguments;
  for (const Edge& edge : inputs) {
    const TensorSpec& spec = edge.slot->spec;
    arguments.push_back(edge.slot->wanted      ? take_tangent(edge)
                        : is_float(spec.dtype) ? constant(0, spec)
                                               : edge.saved);
  }
  InputList list;
  for (Tensor& argument : arguments) list.add(argument, &argument);
  return apply_op(op, list.inputs());
}

Tensor bilinear_tangent(OpRef op, std::span<const Edge> inputs) {
  Tensor total;
  if (inputs[0].slot->wanted) add_term(total, apply(op, take_tangent(inputs[0]), inputs[1].saved));
  if (inputs[1].slot->wanted) add_term(total, apply(op, inputs[0].saved, take_tangent(inputs[1])));
  return total;
}

Tensor elementwise_tangent(OpRef op, std::span<const Edge> inputs, const SavedValues& saved) {
  Tensor total;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!saved.needs(i)) continue;
    if (checks_strictly()) refuse_hidden_infinity(op, i, inputs[i].slot->derivative, saved);
    add_term(total, op.type->times_partial(op.attributes, i, take_tangent(inputs[i]), saved));
  }
  const Shape& shape = saved.output_spec().shape;
  return total.defined() && total.shape() != shape ? broadcast_to(std::move(total), shape) : total;
}

// The vjp maps u to u J. That is linear in u, so its own vjp, at any u, maps a tangent t to J t.
void vjp_of_vjp(OpRef op, std::span<const Edge> inputs, std::span<Slot> outputs) {
  GradientTape tape({.watch_accessed_variables = false});
  SmallVector<Source, 2> cotangents;
  for (Slot& output : outputs) {
    if (!is_float(output.spec.dtype)) continue;
    output.derivative = constant(1, output.spec);
    cotangents.push_back(output.derivative);
    tape.watch(output.derivative);
  }
  TensorList tangents;
  for (const Edge& edge : inputs) tangents.push_back(take_tangent(edge));
  Pullback pull(inputs, outputs);
  op.type->vjp(op.attributes, pull);

  SmallVector<Source, 2> targets;
  TensorList seeds;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor pulled = take_total(*inputs[i].slot);
    if (!pulled.defined()) continue;
    if (!recorder_of(tape).tracks(impl_of(pulled))) {
      check_in_rule(
          equal(pulled, 0),
          "forward mode needs a backward function that computes from its output gradients with ops");
    }
    targets.push_back(pulled);
    seeds.push_back(tangents[i]);
  }
  TensorList results =
      recorder_of(tape).gradients({span_of(targets), span_of(cotangents), span_of(seeds), Unconnected::none});
  Tensor* next = results.begin();
  for (Slot& output : outputs) {
    if (is_float(output.spec.dtype)) output.derivative = std::move(*next++);
  }
}

}  // namespace

void push_forward(OpRef op, std::span<const Edge> inputs, std::span<Slot> outputs) {
  const SavedValues saved(inputs, outputs);
  const bool audited =
      this_thread.numerics_checks > 0 && saved.saved_values_are_finite() &&
      std::ranges::all_of(inputs, [](const Edge& edge) { return all_finite(edge.slot->derivative); });
  Tensor& tangent = outputs[0].derivative;
  if (op.type->jvp != nullptr) {
    tangent = op.type->jvp(op.attributes, take_tangent(inputs[0]), saved);
  } else if (op.type->rule_class == RuleClass::linear) {
    tangent = linear_tangent(op, inputs);
  } else if (op.type->rule_class == RuleClass::bilinear) {
    tangent = bilinear_tangent(op, inputs);
  } else if (op.type->rule_class == RuleClass::elementwise) {
    tangent = elementwise_tangent(op, inputs, saved);
  } else {
    vjp_of_vjp(op, inputs, outputs);
  }
  for (const Slot& output : outputs) {
    if (output.derivative.defined() && spec_of(output.derivative) != output.spec) {
      fail<GradientError>("the rule gave a tangent of shape {} for shape {}", output.derivative.shape(),
                          output.spec.shape);
    }
    if (audited && !all_finite(output.derivative))
      fail<NumericsError>("finite inputs gave NaN or inf, in a tangent of shape {}", output.spec.shape);
  }
}

}  // namespace tape::detail
