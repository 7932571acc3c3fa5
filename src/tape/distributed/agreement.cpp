#include "tape/distributed/agreement.h"

#include <sstream>

#include "ops/support.h"

namespace tape::detail::mpi {
namespace {

// The call on one line. Then the flag, the undone round, the row counts after their number, and for each
// tensor -1 or its rank, dtype and extents.
std::string encode(const Request& request) {
  std::string text = fmt::format("{}\n{:d} {} {}", request.call, request.is_compiled, request.undone_round,
                                 request.row_counts.size());
  for (const std::int64_t count : request.row_counts) text += fmt::format(" {}", count);
  for (const auto& spec : request.specs) {
    text += spec ? fmt::format(" {} {}", spec->rank(), static_cast<int>(spec->dtype)) : " -1";
    for (int axis = 0; spec && axis < spec->rank(); ++axis) text += fmt::format(" {}", spec->shape[axis]);
  }
  return text;
}

Request decode(const std::string& text) {
  std::istringstream stream(text);
  stream.imbue(std::locale::classic());
  const auto read_numbers = [&](std::size_t count) {
    std::vector<std::int64_t> numbers(count);
    for (std::int64_t& number : numbers) stream >> number;
    return numbers;
  };
  Request request;
  std::getline(stream, request.call);
  std::size_t tables = 0;
  stream >> request.is_compiled >> request.undone_round >> tables;
  request.row_counts = read_numbers(tables);
  for (int rank = 0, dtype = 0; stream >> rank;) {
    auto& spec = request.specs.emplace_back();
    if (rank < 0) continue;
    stream >> dtype;
    spec = TensorSpec{read_numbers(rank), static_cast<DType>(dtype)};
  }
  return request;
}

void check_same_history(const std::vector<Request>& requests) {
  const auto [least, most] = std::ranges::minmax_element(requests, {}, &Request::undone_round);
  if (least->undone_round == most->undone_round) return;
  fail(
      "the ranks disagree: a compiled call threw after a collective on rank {}, and was undone there but not "
      "on "
      "rank {}; their variables and optimizers may now differ",
      most - requests.begin(), least - requests.begin());
}

Specs merged_specs(const std::vector<Request>& requests) {
  const Request& first = requests[0];
  Specs merged = first.specs;
  std::vector<std::size_t> given_by(merged.size(), 0);
  for (std::size_t rank = 1; rank < requests.size(); ++rank) {
    const Request& other = requests[rank];
    if (other.call != first.call)
      fail("the ranks disagree: rank 0 is at {}, but rank {} is at {}", first.call, rank, other.call);
    if (other.specs.size() != merged.size()) {
      fail("the ranks disagree: rank 0 has {} tensors, but rank {} has {}", merged.size(), rank,
           other.specs.size());
    }
    for (std::size_t i = 0; i < merged.size(); ++i) {
      auto& known = merged[i];
      const auto& given = other.specs[i];
      if (!known) {
        known = given;
        given_by[i] = rank;
      } else if (given && *given != *known) {
        fail("the ranks disagree: tensor {} is {} {} on rank {}, but {} {} on rank {}", i, known->dtype,
             known->shape, given_by[i], given->dtype, given->shape, rank);
      }
    }
  }
  return merged;
}

void check_compiled(const Request& request, std::size_t rank, const Agreement& agreed) {
  for (std::size_t i = 0; i < agreed.specs.size(); ++i) {
    if (agreed.specs[i] && !request.specs[i]) {
      fail("the ranks disagree: the compiled step of rank {} has no whole gradient {}, but another rank has",
           rank, i);
    }
  }
  for (std::size_t other = 0; other < agreed.row_counts.size(); ++other) {
    const auto [own, theirs] = std::ranges::mismatch(request.row_counts, agreed.row_counts[other]);
    if (own == request.row_counts.end()) continue;
    fail(
        "the ranks disagree: rank {} looks up {} rows of variable {}, but rank {} looks up {}; a compiled "
        "step "
        "needs equal counts",
        rank, std::max<std::int64_t>(*own, 0), own - request.row_counts.begin(), other,
        std::max<std::int64_t>(*theirs, 0));
  }
}

Agreement unanimous(const Request& own, int ranks) {
  return {own.specs, std::vector<RowCounts>(ranks, own.row_counts)};
}

// It gives its input back, which is there because every op has one.
struct LaterAgreement {
  static constexpr const char* name = "agreement";
  static constexpr RuleClass rule_class = RuleClass::not_differentiable;
  std::weak_ptr<Communicator> world;
  std::shared_ptr<const Request> request;

  void attributes(AttributeList& list) const { list.identity(request.get()); }
  static Structure structure() { return {OpKind::effect}; }
  static TensorSpec infer(Inputs in) { return in[0].with(in[0].dtype); }
  Tensor batch(Batch& x) const { return x.run(*this); }

  Tensor evaluate(Inputs in) const {
    const std::shared_ptr<Communicator> ranks = world.lock();
    if (!ranks) fail("the World has ended, and this compiled function needs it");
    agree(*ranks, *request);
    return in.tensor(0);
  }
};

}  // namespace

Specs specs_of(std::span<const Tensor> tensors) {
  Specs specs(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].defined()) specs[i] = TensorSpec{tensors[i].shape(), tensors[i].dtype()};
  }
  return specs;
}

// Every rank looks at the same requests, so all reach the same verdict.
Agreement agree(Communicator& communicator, Request own) {
  own.undone_round = communicator.take_undone_round();
  const std::vector<std::string> texts = communicator.compare(encode(own));
  if (texts.empty()) return unanimous(own, communicator.size());
  std::vector<Request> requests(texts.size());
  std::ranges::transform(texts, requests.begin(), decode);
  check_same_history(requests);
  Agreement agreed{merged_specs(requests), {}};
  for (const Request& request : requests) agreed.row_counts.push_back(request.row_counts);
  for (std::size_t rank = 0; rank < requests.size(); ++rank) {
    if (requests[rank].is_compiled) check_compiled(requests[rank], rank, agreed);
  }
  return agreed;
}

Agreement agree_when_run(const std::shared_ptr<Communicator>& communicator, Request own) {
  if (this_thread.tracer == nullptr) return agree(*communicator, std::move(own));
  own.is_compiled = true;
  apply(LaterAgreement{communicator, std::make_shared<const Request>(own)},
        scalar(0, DType::int32, Device::cpu()));
  return unanimous(own, communicator->size());
}

}  // namespace tape::detail::mpi
