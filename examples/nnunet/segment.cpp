#include "nnunet/segment.hpp"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <limits>
#include <stdexcept>
#include <vector>

#include "nnunet/windows.hpp"
#include "support/npy.hpp"
#include "support/npy_writer.hpp"
#include "support/output_path.hpp"
#include "support/standardise.hpp"
#include "support/stopwatch.hpp"

namespace nnunet {
namespace {

using label = std::uint16_t;

/// They need not exist yet.
bool name_one_file(const std::filesystem::path& a, const std::filesystem::path& b) {
  std::error_code missing;
  return equivalent(a, b, missing) ||
         weakly_canonical(absolute(a)) == weakly_canonical(absolute(b));
}

void check_outputs(const options& given) {
  std::vector<std::filesystem::path> inputs = weight_files(given.weights);
  inputs.emplace_back(given.scan);
  example::check_output_path(given.labels, inputs);
  if (given.logits.empty()) return;
  example::check_output_path(given.logits, inputs);
  if (name_one_file(given.labels, given.logits)) {
    throw std::runtime_error("cannot write " + given.logits + ": the labels go there");
  }
}

/// The class of each voxel's largest logit. `logits` is dense and channels-last.
gk::tensor<label> labels_of(const gk::view<float>& logits) {
  gk::tensor<label> labels(extent_of(logits));
  const index_t classes = logits.size(1);
  const float* voxel = logits.data();
  for (label& best : labels) {
    best = static_cast<label>(std::max_element(voxel, voxel + classes) - voxel);
    voxel += classes;
  }
  return labels;
}

}  // namespace

void segment(const options& given) {
  check_outputs(given);
  gk::tensor<float> scan = example::read_npy<float>(given.scan, 3);
  example::standardise(scan, given.scan);
  const weights trained = load_weights(given.weights);
  check_window(trained, given.window);
  const index_t classes = trained.classes();
  if (classes - 1 > std::numeric_limits<label>::max()) {
    throw std::runtime_error(given.weights + " has more classes than 16-bit labels can hold");
  }

  const std::unique_ptr<predictor> net = given.gpu ? open_gpu(trained, given.window, given.bf16)
                                                   : open_cpu(trained, given.window, given.threads);
  const example::stopwatch watch;
  const gk::tensor<float> logits = predict_by_windows(*net, scan, given.window, classes);
  const gk::tensor<label> labels = labels_of(logits);
  const double seconds = watch.seconds();

  example::write_npy(given.labels, labels);
  if (!given.logits.empty()) {
    const auto [depth, height, width] = extent_of(scan);
    example::write_npy(given.logits, logits.reshape({classes, depth, height, width}));
  }
  std::printf("Wrote %s: %s voxels in %s classes, in %.3f s on %s\n", given.labels.c_str(),
              to_string(scan.sizes()).c_str(), std::to_string(classes).c_str(), seconds,
              net->name().c_str());
}

}  // namespace nnunet
