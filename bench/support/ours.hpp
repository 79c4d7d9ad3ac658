// Enters a gradkern call in a contest, with its workspace ready and without.
#pragma once

#include <memory>
#include <vector>

#include "gradkern/cpu/backend.hpp"
#include "support/contender.hpp"
#include "support/options.hpp"

namespace bench {

using call = std::function<void(const gk::cpu&)>;

struct our_calls {
  gk::layout layout;
  std::string method;
  call prepared;
  call one_shot;
  check error;
};

inline void enter_calls(const our_calls& ours, const options& given,
                        std::vector<contender>& contenders) {
  const gk::cpu bare{.threads = given.threads};
  const auto memory =
      std::make_shared<std::vector<std::byte>>(gk::workspace_size(bare, ours.prepared));
  const gk::cpu ready{.threads = given.threads, .workspace = *memory};
  contenders.push_back({side::ours, ours.layout, ours.method,
                        [memory, ready, run = ours.prepared] { run(ready); }, ours.error});
  if (given.quick) return;
  contenders.push_back({side::one_shot, ours.layout, "one-shot call",
                        [bare, run = ours.one_shot] { run(bare); }, ours.error});
}

}  // namespace bench
