// Writes a loaded model out again.
#include "tape/io/diagnostics.h"
#include "tape/onnx/export/model_file.h"
#include "tape/onnx/import/outline.h"
#include "tape/onnx/import/plan.h"

namespace tape {
namespace detail::importer {
namespace {

void save_plan(const std::filesystem::path& path, const Plan& plan) {
  Tensors held = plan.source.tensors;
  for (std::size_t i = 0; i < plan.variables.size(); ++i) {
    const Variable& variable = plan.contents.variables[i].value;
    held[plan.variables[i].slot] = readable_on_host(read_state(variable, Reading::snapshot));
  }
  // A copy, since the writer changes it for a while, and threads may share the model.
  proto::ModelProto model = plan.source.outline->model;
  const std::vector<proto::TensorProto*> tensors = tensors_within(model);
  exporter::TensorValues values;
  for (std::size_t slot = 0; slot < held.size(); ++slot) {
    if (held[slot].defined() && !element_format(tensors[slot]->data_type()).is_coded())
      values[tensors[slot]] = held[slot];
  }
  exporter::write_model_file(path, model, values);
}

}  // namespace
}  // namespace detail::importer

void onnx::save(const std::filesystem::path& path, const Model& model) {
  using namespace detail::importer;
  detail::io::about_file("write", path, [&] { save_plan(path, Loader::plan(model)); });
}

}  // namespace tape
