#include "tape/onnx/import/running_order.h"

#include <algorithm>
#include <queue>
#include <unordered_map>

#include "tape/io/diagnostics.h"

namespace tape::detail::importer {

std::vector<Step> in_running_order(std::vector<Step> steps) {
  std::unordered_map<ValueId, std::size_t> producers;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    for (const ValueId output : steps[i].outputs) {
      if (output != no_value) producers[output] = i;
    }
  }
  std::vector<std::vector<std::size_t>> sources(steps.size()), readers(steps.size());
  std::vector<std::size_t> waiting(steps.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    for (const std::vector<Use>* uses : {&steps[i].inputs, &steps[i].captures}) {
      for (const Use& use : *uses) {
        const auto producer = producers.find(use.value);
        if (producer == producers.end()) continue;
        sources[i].push_back(producer->second);
        readers[producer->second].push_back(i);
      }
    }
    waiting[i] = sources[i].size();
    if (waiting[i] == 0) ready.push(i);
  }
  std::vector<Step> ordered;
  ordered.reserve(steps.size());
  while (!ready.empty()) {
    const std::size_t next = ready.top();
    ready.pop();
    ordered.push_back(std::move(steps[next]));
    for (const std::size_t reader : readers[next]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  if (ordered.size() == steps.size()) return ordered;

  // A step that still waits may only follow the cycle, so walk back until one is met again.
  const auto waits = [&](std::size_t i) { return waiting[i] > 0; };
  std::size_t stuck = 0;
  while (!waits(stuck)) ++stuck;
  for (std::vector<bool> met(steps.size()); !met[stuck]; stuck = *std::ranges::find_if(sources[stuck], waits))
    met[stuck] = true;
  io::refuse("its graph has a cycle through {}", describe(*steps[stuck].node));
}

}  // namespace tape::detail::importer
