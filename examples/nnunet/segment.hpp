// The whole job, from the files that it reads to those that it writes.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace nnunet {

struct options {
  std::string weights;
  std::string scan = GRADKERN_DATA_DIR "/head_mri.npy";
  std::string labels = "labels.npy";
  std::string logits;  ///< not written if empty
  std::array<std::int64_t, 3> window{96, 96, 96};
  int threads = 0;
  bool gpu = false;
  bool bf16 = false;
};

/// Bad input throws before anything is written.
void segment(const options& given);

}  // namespace nnunet
