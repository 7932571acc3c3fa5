#include "tape/onnx/export/traced_function.h"

#include "tape/api/trace_error.h"
#include "tape/core/fail.h"
#include "tape/onnx/export/overlay.h"
#include "tape/onnx/export/tidy.h"
#include "tape/onnx/export/translate.h"
#include "tape/program/trace.h"

namespace tape::detail::exporter {
namespace {

// Makes a compiled function run its body. The programs that it holds have their constants folded.
class WithoutPrograms final : public Interceptor {
  bool lists_layers() const override { return true; }
};

Trace trace_for_export(const MultiFunction& function, const Tensors& arguments) {
  const auto flat_function = [&](const TensorList& placeholders) {
    const WithoutPrograms without_programs;
    const Tensors results = function(Tensors(placeholders.begin(), placeholders.end()));
    return TensorList(results.data(), results.data() + results.size());
  };
  return trace(flat_function, arguments, {}, Purpose::exporting);
}

OnnxGraph graph_of(const Trace& traced) {
  if (traced.makes_state)
    fail(
        "the function writes state, which a file cannot do. It makes a new variable or generator on each "
        "call, and keeps it");
  OnnxGraph graph = translate(*traced.program);
  fuse_affine_ops(graph);
  keep_channels_first(graph);
  return graph;
}

std::int64_t computed_elements(const Program& program) {
  std::int64_t elements = 0;
  for (const Tensor& x : program.constants) elements += impl_of(x).dense ? x.size() : 0;
  for (NodeId id = 0; id < program.size(); ++id) {
    if (program.nodes[id].role != Role::op || program.nodes[id].live ||
        program.operation(id).structure.is_view())
      continue;
    elements += program.spec(id).size;
    for (const NodeId input : program.inputs(id)) elements += program.spec(input).size;
  }
  return elements;
}

}  // namespace

TracedFunction::TracedFunction(const MultiFunction& function, const Tensors& examples, bool dynamic_batch)
    : function_(function), examples_(examples), groups_(examples.size()) {
  for (std::size_t i = 0; i < examples.size(); ++i) {
    if (!dynamic_batch || examples[i].rank() == 0) continue;
    groups_[i] = std::ranges::find(example_sizes_, examples[i].dim(0)) - example_sizes_.begin();
    if (groups_[i] == example_sizes_.size()) example_sizes_.push_back(examples[i].dim(0));
  }
}

void TracedFunction::split_groups(std::size_t most) {
  for (std::size_t i = groups_.size(); i-- > 0 && example_sizes_.size() < most;) {
    const std::optional<std::size_t> shared = groups_[i];
    if (!shared || std::ranges::count(groups_, shared) == 1) continue;
    // An extent of 1 would broadcast.
    BatchSizes sizes = example_sizes_;
    sizes[*shared] = std::max<std::int64_t>(sizes[*shared], 2);
    sizes.push_back(checked_multiply(sizes[*shared], 2));
    groups_[i] = example_sizes_.size();
    if (at(sizes).graph) {
      example_sizes_.push_back(example_sizes_[*shared]);
    } else {
      groups_[i] = shared;
    }
  }
}

std::vector<std::size_t> TracedFunction::sized_inputs() const {
  std::vector<std::size_t> inputs;
  inputs.reserve(example_sizes_.size());
  for (std::size_t group = 0; group < example_sizes_.size(); ++group)
    inputs.push_back(std::ranges::find(groups_, std::optional(group)) - groups_.begin());
  return inputs;
}

OnnxGraph TracedFunction::at_examples() const {
  const std::uint64_t first_new = highest_identity();
  const Trace first = trace_for_export(function_, examples_);
  if (!first.makes_state) return graph_of(first);
  // Only the program can give the new variables their values. It may draw them, but must change no others.
  const auto is_old_and_written = [&](const Program::State& state) {
    const VariableCell& cell = Access::cell(state.variable);
    return state.written && cell.identity < first_new && cell.kind != StateKind::generator;
  };
  if (std::ranges::any_of(first.program->states, is_old_and_written)) return translate(*first.program);
  Transaction transaction;
  Interpreter(first.program, examples_).finish();
  transaction.commit();
  return graph_of(trace_for_export(function_, examples_));
}

TracedFunction::Result TracedFunction::at(const BatchSizes& sizes) const {
  Trace traced;
  try {
    Tensors arguments = examples_;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const TensorSpec& spec = spec_of(examples_[i]);
      if (const auto group = groups_[i])
        arguments[i] = constant(0, spec.with(with_extent(spec.shape, 0, sizes[*group])));
    }
    traced = trace_for_export(function_, arguments);
  } catch (const TraceError&) {
    throw;  // these three say nothing of what the function does outside a trace
  } catch (const OutOfMemory&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    return {std::nullopt,
            fmt::format("at {} the function throws \"{}\"", describe_sizes(sizes), error.what())};
  }
  return {graph_of(traced), "", computed_elements(*traced.program)};
}

}  // namespace tape::detail::exporter
