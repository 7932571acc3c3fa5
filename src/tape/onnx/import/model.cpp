// The public calls.
#include <set>

#include "tape/io/diagnostics.h"
#include "tape/onnx/import/plan.h"

namespace tape {
namespace detail::importer {
namespace {

void check_ops_are_known(const std::filesystem::path& path, const std::vector<OpName>& ops,
                         const tape::onnx::LoadOptions& options) {
  std::map<std::string, std::string> domains;  // by type
  for (const OpName& op : ops) {
    if (!options.custom_ops.contains(op.type) && find_built_in(op) == nullptr)
      domains.emplace(op.type, op.domain);
  }
  if (domains.empty()) return;
  std::vector<std::string> types;
  std::string listed;
  for (const auto& [type, domain] : domains) {
    types.push_back(type);
    listed += (listed.empty() ? "" : ", ") + io::excerpt(type);
    if (!domain.empty()) listed += fmt::format(" (of {})", io::excerpt(domain));
  }
  const std::string message = fmt::format(
      "cannot load '{}': it uses ops that tape does not have: {}. Supply each through "
      "LoadOptions::custom_ops, as in "
      "options.custom_ops[type] = [](const onnx::Node& node, const Tensors& inputs) {{ return "
      "Tensors{{...}}; }}",
      path.c_str(), listed);
  throw tape::onnx::UnsupportedOps(message, std::move(types));
}

}  // namespace
}  // namespace detail::importer

namespace onnx {

Model::Model(const std::shared_ptr<const detail::importer::Plan>& plan)
    : Layer(std::make_shared<detail::LayerCore>(detail::LayerKind{"onnx::Model", "onnx"}, nn::LayerOptions{},
                                                plan->contents)),
      plan_(plan) {}

const std::vector<std::string>& Model::input_names() const { return plan_->input_names; }
const std::vector<std::string>& Model::output_names() const { return plan_->output_names; }

Tensors Model::operator()(const Tensors& inputs, detail::Location where) const {
  const detail::LayerCall call(*this, where);
  return call.results(detail::importer::run_plan(*plan_, inputs, where));
}

Model load(const std::filesystem::path& path, const LoadOptions& options) {
  using namespace detail::importer;
  return detail::io::about_file("load", path, [&] {
    for (const auto& [type, converter] : options.custom_ops) {
      if (!converter) detail::fail("the converter for '{}' in custom_ops is empty", type);
    }
    const NoRecording unrecorded;
    Graph graph =
        read_graph(path, [&](const std::vector<OpName>& ops) { check_ops_are_known(path, ops, options); });
    return Loader::model(std::make_shared<const Plan>(make_plan(std::move(graph), options)));
  });
}

Tensor load_tensor(const std::filesystem::path& path) {
  return detail::io::about_file("load", path, [&] { return detail::importer::read_tensor_file(path); });
}

}  // namespace onnx
}  // namespace tape
