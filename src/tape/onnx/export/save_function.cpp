// The public call for a function.
#include <set>

#include "tape/api/gradient_tape.h"
#include "tape/api/trace_error.h"
#include "tape/io/diagnostics.h"
#include "tape/onnx.h"
#include "tape/onnx/export/message.h"

namespace tape {
namespace detail::exporter {
namespace {

void check_function_and_examples(const MultiFunction& function, const Tensors& examples) {
  if (this_thread.tracer != nullptr || this_thread.mapper != nullptr)
    fail<TraceError>("onnx::save cannot be called inside a compiled function, a vmap or another save");
  if (!function) fail("the function is empty");
  for (std::size_t i = 0; i < examples.size(); ++i) {
    if (!examples[i].defined()) fail("the example input {} is undefined", i);
    require_elements(impl_of(examples[i]));
  }
}

// The names that were given, or else numbered ones. None is among the `others`.
std::vector<std::string> names_for(std::string_view role, std::size_t count,
                                   const std::vector<std::string>& given,
                                   const std::vector<std::string>& others) {
  if (!given.empty() && given.size() != count)
    fail("{}_names has {} names, but the function has {} {}s", role, given.size(), count, role);
  std::set<std::string> taken(others.begin(), others.end());
  for (const std::string& name : given) {
    if (name.empty()) fail("{}_names has an empty name", role);
    io::check_utf8_name(name);
    if (!taken.insert(name).second) fail("the name {} is given twice", io::excerpt(name));
  }
  std::vector<std::string> names = given;
  for (std::size_t i = names.size(); i < count; ++i) {
    names.push_back(fmt::format("{}_{}", role, i));
    while (taken.contains(names.back())) names.back() += '_';
  }
  return names;
}

void save_function(const std::filesystem::path& path, const MultiFunction& function, const Tensors& examples,
                   const tape::onnx::SaveOptions& options) {
  check_function_and_examples(function, examples);
  const NoRecording unrecorded;
  const ScopedValue unchecked(this_thread.numerics_checks, 0);
  const std::vector<std::string> input_names =
      names_for("input", examples.size(), options.input_names, options.output_names);
  TracedFunction traced(function, examples, options.dynamic_batch);
  OnnxGraph graph = traced.at_examples();
  if (graph.outputs.empty()) fail("the function has no results");
  Signature signature{{}, names_for("output", graph.outputs.size(), options.output_names, input_names)};
  const std::vector<std::size_t> free = free_groups(traced);
  for (std::size_t i = 0; i < examples.size(); ++i) {
    const std::optional<std::size_t> group = traced.group_of(i);
    signature.inputs.push_back(
        {input_names[i], spec_of(examples[i]), std::ranges::count(free, group) > 0 ? group : std::nullopt});
  }
  write_graph_file(path, for_every_batch(traced, std::move(graph), free), signature);
}

}  // namespace
}  // namespace detail::exporter

void onnx::save(const std::filesystem::path& path, const MultiFunction& function,
                const Tensors& example_inputs, const SaveOptions& options) {
  detail::io::about_file("save", path, [&] {
    try {
      detail::exporter::save_function(path, function, example_inputs, options);
    } catch (const TraceError& error) {
      detail::io::fail_on_file<TraceError>("save", path, error.what());
    }
  });
}

}  // namespace tape
