// The half of the tuner that knows the engines. library.py starts it, and reads the name of its
// instruction set. Then each line of CSV, after a header, gets a line of JSON in answer.
#include <iostream>
#include <sstream>

#include "gradkern/build_info.hpp"
#include "gradkern/core/half.hpp"
#include "tune/request.hpp"

namespace bench {
namespace {

/// The layout "mixed" has channels-last tensors, and channels-first weights.
answer answer_to(const row& r) {
  const std::string& which = r.text("pass");
  request asked{layer(r),
                which == "forward" ? pass::forward
                : which == "dx"    ? pass::dx
                                   : pass::dw,
                r.text("layout") == "first" ? gk::channels_first : gk::channels_last,
                r.text("layout") == "last" ? gk::channels_last : gk::channels_first,
                r.text("call") == "plan",
                {}};
  std::istringstream numbers(r.text("timed"));
  for (std::size_t number = 0; numbers >> number;) asked.timed.push_back(number);
  if (r.text("dtype") == "f64") return serve<double>(asked);
  return r.text("dtype") == "bf16" ? serve<gk::bfloat16>(asked) : serve<float>(asked);
}

/// What tells a choice from the others of its engine, in the files of timings.
std::string variant_of(const gk::detail::engine_choice& choice) {
  const auto& [kind, tile, late_weights, little_scratch, pads_rows, unfolded] =
      choice;  // so that none is overlooked
  if (kind == gk::detail::engine_kind::unfolded) {
    return gk::detail::message(unfolded.positions_on_lanes ? ":positions" : ":terms",
                               unfolded.channels_innermost ? ":last" : ":first",
                               unfolded.weights_in_place ? "" : ":packed");
  }
  const bool tiled = tile != gk::detail::engine_choice{}.tile;
  return (tiled ? gk::detail::message(":", tile[0], tile[1], tile[2]) : "") +
         (late_weights ? ":late" : "") + (little_scratch ? ":little" : "") +
         (pads_rows ? ":padded" : "");
}

void print(const answer& found) {
  std::cout << R"({"winograd_lead": )" << found.winograd_lead << R"(, "choice_seconds": )"
            << found.choice_seconds << R"(, "proposals": [)";
  for (const proposal& p : found.proposals) {
    std::cout << (&p == found.proposals.data() ? "[" : ", [") << static_cast<int>(p.choice.kind)
              << ", \"" << variant_of(p.choice) << "\", " << p.cycles << ", " << p.seconds;
    for (const double count : p.work.as_array()) std::cout << ", " << count;
    std::cout << "]";
  }
  std::cout << "]}\n" << std::flush;
}

}  // namespace
}  // namespace bench

int main() {
  std::ios::sync_with_stdio(false);
  std::cout << gk::isa::GRADKERN_ISA << "\n" << std::flush;
  try {
    bench::for_each_row(std::cin, "standard input",
                        [](const bench::row& r) { bench::print(bench::answer_to(r)); });
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
