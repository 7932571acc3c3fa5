#include "tape/distributed/gradients.h"

#include "ops/support.h"
#include "tape/dispatch/state.h"
#include "tape/distributed/agreement.h"
#include "tape/distributed/buckets.h"
#include "tape/distributed/collective.h"

namespace tape::detail::mpi {
namespace {

constexpr std::int64_t no_row_gradient = -1;

Tensors average_in_buckets(const std::shared_ptr<Communicator>& communicator, const Tensors& gradients) {
  return through_buckets(
      gradients, [&](const Tensor& bucket) { return exchange(communicator, Exchange::average, bucket); });
}

RowGradient without_rows(std::size_t source, const TensorSpec& table) {
  return {source, constant(0, {Shape{0}, DType::int64, table.device}),
          constant(0, {with_extent(table.shape, 0, 0), compute_dtype(table.dtype), table.device})};
}

// The rows of all ranks, in their order. They travel padded to the most that any has.
Tensor gather_rows(const std::shared_ptr<Communicator>& communicator, Tensor own, const RowCounts& counts) {
  const std::int64_t missing = std::ranges::max(counts) - own.dim(0);
  if (missing > 0)
    own = concat({own, constant(0, spec_of(own).with(with_extent(own.shape(), 0, missing)))}, 0);
  const Tensor all = exchange(communicator, Exchange::all_gather, own);
  Tensors pieces;
  for (int rank = 0; rank < communicator->size(); ++rank)
    pieces.push_back(slice(all[rank], 0, 0, std::max<std::int64_t>(counts[rank], 0)));
  return concat(pieces, 0);
}

}  // namespace

Tensors average(const std::shared_ptr<Communicator>& communicator, const Tensors& gradients) {
  const Specs specs = agree_when_run(communicator, {"average_gradients", specs_of(gradients)}).specs;
  const auto example = std::ranges::find_if(gradients, &Tensor::defined);
  const Device device = example != gradients.end() ? example->device() : default_device();
  Tensors complete = gradients;
  for (std::size_t i = 0; i < complete.size(); ++i) {
    if (!specs[i]) continue;
    require_float(specs[i]->dtype);
    if (!complete[i].defined()) complete[i] = constant(0, {specs[i]->shape, specs[i]->dtype, device});
  }
  return average_in_buckets(communicator, complete);
}

void average_with_rows(const std::shared_ptr<Communicator>& communicator, const Variables& variables,
                       TensorList& gradients, std::vector<RowGradient>& of_tables) {
  Request own{"minimize", specs_of(span_of(gradients)), RowCounts(variables.size(), no_row_gradient)};
  for (std::size_t i = 0; i < variables.size(); ++i) {
    own.specs.emplace_back(TensorSpec{variables[i].shape(), variables[i].dtype()});
    if (!variables[i].trainable()) own.call += fmt::format(", variable {} frozen", i);
  }
  for (const RowGradient& gradient : of_tables) own.row_counts[gradient.source] = gradient.rows.size();
  const Agreement agreed = agree_when_run(communicator, std::move(own));

  Tensors whole(gradients.begin(), gradients.end());
  std::vector<RowGradient> gathered;
  for (std::size_t i = 0; i < variables.size(); ++i) {
    if (whole[i].defined()) continue;
    const TensorSpec& spec = Access::cell(variables[i]).spec;
    const auto rows = std::ranges::find(of_tables, i, &RowGradient::source);
    RowCounts counts;
    for (const RowCounts& of_rank : agreed.row_counts) counts.push_back(of_rank[i]);
    if (agreed.specs[i] && rows == of_tables.end()) {
      whole[i] = constant(0, spec);
    } else if (agreed.specs[i]) {
      whole[i] = narrowed(scatter_add(filled(spec.with(rows->values.dtype()), 0), rows->rows, rows->values),
                          spec.dtype);
    } else if (std::ranges::max(counts) != no_row_gradient) {
      const RowGradient mine = rows != of_tables.end() ? *rows : without_rows(i, spec);
      gathered.push_back({i, gather_rows(communicator, mine.rows, counts),
                          gather_rows(communicator, mine.values, counts) / communicator->size()});
    }
  }
  std::ranges::move(average_in_buckets(communicator, whole), gradients.begin());
  of_tables = std::move(gathered);
}

}  // namespace tape::detail::mpi
