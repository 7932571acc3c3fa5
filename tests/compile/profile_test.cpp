#include <tape/compile.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/checks.h"

namespace {

ProfileRow row_named(const std::vector<ProfileRow>& rows, const std::string& name) {
  const auto found = std::ranges::find(rows, name, &ProfileRow::name);
  return found != rows.end() ? *found : ProfileRow{};
}

}  // namespace

TEST_CASE("a profile counts eager ops and compiled steps, by op and by line", "[profile]") {
  const std::string line = std::string(__FILE__) + ":" + std::to_string(__LINE__ + 1);
  const Function f = [](const Tensor& x) { return sum(exp(x)); };
  const auto compiled = compile(f);
  const Tensor x = zeros({100});
  Variable w(x);
  optim::Sgd sgd({w});

  const Profile profile;
  CHECK(near(grad(f)(x), Values(100, 1)));
  for (int i = 0; i < 3; ++i) CHECK(near(compiled(x), {100}));
  sgd.apply({x});
  norm(x);

  const std::vector<ProfileRow> ops = profile.by_op();
  CHECK((row_named(ops, "exp").calls == 1 && row_named(ops, "exp").bytes == 800));
  CHECK((row_named(ops, "fused(exp, sum)").calls == 3 && row_named(ops, "fused(exp, sum)").bytes == 3 * 404));
  CHECK((row_named(ops, "optimizer_step").calls == 1 && row_named(ops, "norm").calls == 1 &&
         row_named(ops, "sqrt").calls == 0));
  CHECK(std::ranges::is_sorted(ops, std::greater(), &ProfileRow::seconds));
  CHECK(row_named(profile.by_line(), line).calls > 5);
  CHECK(mentions(profile.table(), {"calls", "fused(exp, sum)", line}));

  const nlohmann::json events = nlohmann::json::parse(profile.chrome_trace()).at("traceEvents");
  CHECK(events.at(0).at("ph") == "X");
  CHECK(std::ranges::count(events, "sum at " + line, [](const auto& event) {
          return event.at("args").at("call").template get<std::string>();
        }) == 1);
}

TEST_CASE("profiles may end in any order", "[profile]") {
  auto first = std::make_unique<Profile>();
  auto second = std::make_unique<Profile>();
  exp(tensor(1));
  CHECK(first->by_op().empty());
  first.reset();
  exp(tensor(1));
  CHECK(row_named(second->by_op(), "exp").calls == 2);
  second.reset();
  CHECK(near(exp(tensor(0)), {1}));
  CHECK(throws<TraceError>(compile([] { const Profile inside; }), {"around the call"}));
}
