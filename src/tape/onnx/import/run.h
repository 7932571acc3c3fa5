// One call of a model.
#pragma once

#include "tape/onnx/import/plan.h"

namespace tape::detail::importer {

// With no mode, the file decides.
Tensors run_plan(const Plan& plan, const Tensors& inputs, std::optional<nn::Mode> mode, Location where);

class Run : Pinned {
 public:
  Run(const Plan& plan, std::optional<nn::Mode> mode, Location where);

  Values run_block(const Block& block, Values inputs);
  // The same for the body of a loop. It throws once the call's loops have gone past their limit.
  Values iterate(const Block& body, Values inputs);

  std::optional<nn::Mode> mode() const { return mode_; }
  const Variable& variable(std::size_t position) const { return plan_.contents.variables[position].value; }
  // Later steps read the new value. The variable gets it at commit(), so a run that throws changes nothing.
  void assign(std::size_t position, Tensor value);
  void commit();

 private:
  Value read(const Use& use);
  void run_tensor_step(const Step& step);
  void run_graph_step(const Step& step);

  const Plan& plan_;
  std::optional<nn::Mode> mode_;
  Location where_;
  Values values_;
  std::vector<Rng> generators_;  // copies
  std::set<std::size_t> assigned_;
  std::int64_t iterations_ = 0;
};

}  // namespace tape::detail::importer
