// A graph network on gather and scatter. It finds the communities of a random graph from a few labelled
// nodes. A node's own features are too noisy for that, so the same network fails once the edges are taken
// away.
#include <fmt/format.h>
#include <tape/tape.h>

#include <cmath>

using namespace tape;

namespace {

constexpr int nodes = 600;
constexpr int communities = 3;
constexpr int labelled = 90;  // the first nodes

struct Graph {
  Tensor features, community;  // of each node
  Tensor senders, receivers;   // of each edge
};

// Node i is in community i % 3, and four edges in five are drawn within a community.
Graph random_graph(Rng& rng) {
  constexpr int edges = 6 * nodes;
  const Tensor community = tile(arange(0, communities), {nodes / communities});
  const Tensor from = rng.integers({edges}, 0, nodes);
  const Tensor peer = rng.integers({edges}, 0, nodes / communities) * communities + gather(community, from);
  const Tensor stranger = rng.integers({edges}, 0, nodes);
  const Tensor to = where(rng.uniform({edges}) < 0.8, peer, stranger);
  return {one_hot(community, communities) + rng.normal({nodes, communities}), community,
          concat({from, to}, 0), concat({to, from}, 0)};
}

// Each node mixes its own state with the mean of its neighbours'.
Tensor pass_messages(const Graph& graph, const Tensor& state, const Variable& weights) {
  const Tensor messages = gather(state, graph.senders);
  const Tensor inbox = scatter_add(zeros_like(state), graph.receivers, messages);
  const Tensor degree = segment_sum(ones({messages.dim(0), 1}), graph.receivers, nodes);
  return matmul(concat({state, inbox / maximum(degree, 1)}, 1), weights);
}

// Returns the accuracy on the nodes whose labels it never saw.
double train_and_test(const Graph& graph, Rng& rng) {
  constexpr int hidden = 16;
  const Variable first(rng.normal({2 * communities, hidden}) / std::sqrt(2 * communities));
  const Variable second(rng.normal({2 * hidden, communities}) / std::sqrt(2 * hidden));
  const auto logits = [&] {
    return pass_messages(graph, relu(pass_messages(graph, graph.features, first)), second);
  };

  optim::Adam adam({first, second}, {.learning_rate = 0.02, .weight_decay = 0.5});
  for (int step = 0; step < 100; ++step)
    adam.minimize(
        [&] { return mean(slice(softmax_cross_entropy(logits(), graph.community), 0, 0, labelled)); });

  const Tensor correct = cast(equal(argmax(logits(), 1), graph.community), DType::float32);
  return mean(slice(correct, 0, labelled, nodes)).item<double>();
}

}  // namespace

int main() {
  Rng rng(1);
  Graph graph = random_graph(rng);
  const double with_edges = train_and_test(graph, rng);
  graph.senders = graph.receivers = zeros({0}, DType::int64);
  const double without_edges = train_and_test(graph, rng);
  fmt::print("accuracy on unlabelled nodes: {:.1f}% with the edges, {:.1f}% without\n", 100 * with_edges,
             100 * without_edges);
  return with_edges > 0.9 && without_edges < 0.7 ? 0 : 1;
}
