// What was measured for one pass of one row.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "support/contender.hpp"

namespace bench {

struct timing {
  side team = side::ours;
  gk::layout layout = gk::channels_first;
  std::string method = "-";
  double ms = std::numeric_limits<double>::quiet_NaN();  ///< the median
};

struct result {
  std::string row;
  std::string pass;
  std::string kind;  ///< rows of one kind get means of their own
  // NOLINTNEXTLINE(readability-redundant-member-init)
  std::vector<timing> timings{};
  double operations = 0;
  double floor_ms = 0;
  double bandwidth = 0;  ///< bytes a second, at this working-set size

  /// The fastest of these sides, in one layout or in any. Its time is NaN where none ran.
  timing best(std::initializer_list<side> teams, std::optional<gk::layout> layout = {}) const {
    timing fastest;
    for (const timing& next : timings) {
      if (std::find(teams.begin(), teams.end(), next.team) == teams.end()) continue;
      if (layout && next.layout != *layout) continue;
      if (std::isnan(fastest.ms) || next.ms < fastest.ms) fastest = next;
    }
    return fastest;
  }
  timing ours(std::optional<gk::layout> layout = {}) const { return best({side::ours}, layout); }
  timing peer(gk::layout layout) const { return best({side::peer}, layout); }
  timing peer() const { return best({side::peer, side::peer_own}); }
};

}  // namespace bench
