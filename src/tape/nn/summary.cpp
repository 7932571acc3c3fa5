#include <array>

#include "tape/core/fail.h"
#include "tape/nn/model_plan.h"

namespace tape {
namespace detail {
namespace {

using SummaryRow = std::array<std::string, 4>;

// The trial ran on one batch size only, so a first extent of that size is taken for the batch.
std::string output_shapes(const std::vector<Shape>& shapes) {
  std::string text;
  for (const Shape& shape : shapes) {
    std::string one = printable(shape);
    if (shape.size() > 0 && shape[0] == trial_batch) one.replace(1, one.find_first_of(",]") - 1, "batch");
    text += (text.empty() ? "" : ", ") + one;
  }
  return text;
}

std::int64_t parameter_count(const Variables& variables) {
  std::int64_t count = 0;
  for (const Variable& variable : variables) count += element_count(variable.shape());
  return count;
}

std::string summary_table(const std::vector<SummaryRow>& rows) {
  std::array<std::size_t, 4> widths{};
  for (const SummaryRow& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const SummaryRow& row : rows) {
    text += fmt::format("{:<{}}  {:<{}}  {:<{}}  {:>{}}\n", row[0], widths[0], row[1], widths[1], row[2],
                        widths[2], row[3], widths[3]);
  }
  return text;
}

}  // namespace
}  // namespace detail

std::string nn::Model::summary() const {
  using namespace detail;
  std::vector<SummaryRow> rows = {{"name", "kind", "output shape", "parameters"}};
  for (const ModelMember& member : plan_->members) {
    rows.push_back({member.key, member.layer ? member.layer->kind() : "Variable",
                    member.layer ? output_shapes(member.outputs) : printable(member.variable->shape()),
                    std::to_string(member.parameters)});
  }
  const std::int64_t total = parameter_count(variables());
  const std::int64_t trained = parameter_count(trainable_variables());
  const std::string note = plan_->tried_extent > 0
                               ? fmt::format("The shapes are for an any_extent of {}.\n", plan_->tried_extent)
                               : "";
  return fmt::format("{}{}{}: {} parameters, {} trainable, {} non-trainable\n", summary_table(rows), note,
                     plan_->core->key(), total, trained, total - trained);
}

}  // namespace tape
