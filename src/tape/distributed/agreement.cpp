#include "tape/distributed/agreement.h"

#include <sstream>

#include "tape/core/fail.h"

namespace tape::detail::mpi {
namespace {

struct Request {
  std::string call;
  Specs specs{};
};

// The call on one line. Then, for each tensor, -1 or its rank, dtype and extents.
std::string encode(const Request& request) {
  std::string text = request.call + '\n';
  for (const auto& spec : request.specs) {
    text += spec ? fmt::format(" {} {}", spec->rank(), static_cast<int>(spec->dtype)) : " -1";
    for (int axis = 0; spec && axis < spec->rank(); ++axis) text += fmt::format(" {}", spec->shape[axis]);
  }
  return text;
}

Request decode(const std::string& text) {
  std::istringstream stream(text);
  stream.imbue(std::locale::classic());
  Request request;
  std::getline(stream, request.call);
  for (int rank = 0, dtype = 0; stream >> rank;) {
    auto& spec = request.specs.emplace_back();
    if (rank < 0) continue;
    stream >> dtype;
    std::vector<std::int64_t> extents(rank);
    for (std::int64_t& extent : extents) stream >> extent;
    spec = TensorSpec{extents, static_cast<DType>(dtype)};
  }
  return request;
}

// Every rank runs this on the same requests, so all reach the same verdict.
Specs merge(const std::vector<std::string>& texts) {
  Request merged = decode(texts[0]);
  std::vector<std::size_t> given_by(merged.specs.size(), 0);
  for (std::size_t rank = 1; rank < texts.size(); ++rank) {
    const Request other = decode(texts[rank]);
    if (other.call != merged.call)
      fail("the ranks disagree: rank 0 is at {}, but rank {} is at {}", merged.call, rank, other.call);
    if (other.specs.size() != merged.specs.size()) {
      fail("the ranks disagree: rank 0 has {} tensors, but rank {} has {}", merged.specs.size(), rank,
           other.specs.size());
    }
    for (std::size_t i = 0; i < merged.specs.size(); ++i) {
      auto& known = merged.specs[i];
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
  return merged.specs;
}

}  // namespace

Specs agree(Communicator& communicator, const std::string& call, std::span<const Tensor> tensors) {
  Request own{call};
  for (const Tensor& tensor : tensors) {
    auto& spec = own.specs.emplace_back();
    if (tensor.defined()) spec = TensorSpec{tensor.shape(), tensor.dtype()};
  }
  const std::vector<std::string> texts = communicator.compare(encode(own));
  return texts.empty() ? own.specs : merge(texts);
}

}  // namespace tape::detail::mpi
