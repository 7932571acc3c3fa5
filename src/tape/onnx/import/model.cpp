// The public calls.
#include "tape/io/diagnostics.h"
#include "tape/onnx/import/run.h"

namespace tape {
namespace onnx {

Model::Model(const std::shared_ptr<const detail::importer::Plan>& plan)
    : Layer(std::make_shared<detail::LayerCore>(detail::LayerKind{"onnx::Model", "onnx"}, nn::LayerOptions{},
                                                plan->contents)),
      plan_(plan) {}

const std::vector<std::string>& Model::input_names() const { return plan_->input_names; }
const std::vector<std::string>& Model::output_names() const { return plan_->output_names; }

Tensors Model::operator()(const Tensors& inputs, detail::Location where) const {
  const detail::LayerCall call(*this, where);
  return call.results(detail::importer::run_plan(*plan_, inputs, std::nullopt, where));
}

Tensors Model::run(const Tensors& inputs, nn::Mode mode, detail::Location where) const {
  const detail::LayerCall call(*this, where);
  return call.results(detail::importer::run_plan(*plan_, inputs, mode, where));
}

Variables Model::likely_constants() const {
  Variables constants;
  for (std::size_t i = 0; i < plan_->variables.size(); ++i) {
    if (plan_->variables[i].is_likely_constant) constants.push_back(plan_->contents.variables[i].value);
  }
  return constants;
}

Model load(const std::filesystem::path& path, const LoadOptions& options) {
  using namespace detail::importer;
  return detail::io::about_file("load", path, [&] {
    for (const auto& [type, converter] : options.custom_ops) {
      if (!converter) detail::fail("the converter for '{}' in custom_ops is empty", type);
    }
    if (options.max_loop_iterations < 0)
      detail::fail("max_loop_iterations is {}, but must not be negative", options.max_loop_iterations);
    const NoRecording unrecorded;
    return Loader::model(std::make_shared<const Plan>(make_plan(read_model(path, options), options)));
  });
}

Tensor load_tensor(const std::filesystem::path& path) {
  return detail::io::about_file("load", path, [&] { return detail::importer::read_tensor_file(path); });
}

}  // namespace onnx
}  // namespace tape
