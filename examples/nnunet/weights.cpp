#include "nnunet/weights.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>
#include <utility>

#include "support/npy.hpp"

namespace nnunet {
namespace {

namespace fs = std::filesystem;

/// In an expected shape, any size but 0.
constexpr index_t any = -1;

bool matches(const gk::shape& sizes, const gk::shape& expected) {
  return std::equal(
      sizes.begin(), sizes.end(), expected.begin(), expected.end(),
      [](index_t size, index_t wanted) { return wanted == any ? size > 0 : size == wanted; });
}

/// "[32, 16, any, any, any]"
std::string spelled(const gk::shape& expected) {
  std::string text = "[";
  for (const index_t size : expected) {
    text.append(text.size() > 1 ? ", " : "").append(size == any ? "any" : std::to_string(size));
  }
  return text.append("]");
}

/// Reads tensors by their names in PyTorch's `state_dict`, and knows which files it has not read.
class weight_reader {
 public:
  explicit weight_reader(const fs::path& folder) : folder_(folder), unread_(weight_files(folder)) {}

  bool has_unread(const std::string& prefix) const {
    return std::any_of(unread_.begin(), unread_.end(), [&](const fs::path& file) {
      return file.filename().string().starts_with(prefix);
    });
  }

  /// `outputs` is the axis of w that the bias goes along.
  conv_weights conv(const std::string& name, const gk::shape& expected, int outputs = 0) {
    gk::tensor<float> w = read(name + ".weight", expected);
    const index_t channels = w.size(outputs);
    return {std::move(w), read(name + ".bias", {channels})};
  }

  block_weights block(const std::string& name, index_t in, index_t out) {
    conv_weights layer = conv(name + ".conv", {out, in, any, any, any});
    for (const index_t side : extent_of(layer.w)) {
      if (side % 2 == 1) continue;
      reject(name + ".conv.weight",
             "is " + to_string(layer.w.sizes()) + ", but its kernel's sides must be odd");
    }
    const gk::shape channels = layer.bias.sizes();
    return {std::move(layer), read(name + ".norm.weight", channels),
            read(name + ".norm.bias", channels)};
  }

  /// Without this, a deeper stage or a batch norm would run as another network, and say nothing.
  void expect_all_read() const {
    if (unread_.empty()) return;
    reject(unread_.front().stem().string(),
           "has no place in a PlainConvUNet with instance norm and two convolutions a stage");
  }

 private:
  fs::path file_of(const std::string& name) const { return folder_ / (name + ".npy"); }

  [[noreturn]] void reject(const std::string& name, const std::string& reason) const {
    throw std::runtime_error(file_of(name).string() + " " + reason);
  }

  gk::tensor<float> read(const std::string& name, const gk::shape& expected) {
    gk::tensor<float> values = example::read_npy<float>(file_of(name));
    if (!matches(values.sizes(), expected)) {
      reject(name, "is " + to_string(values.sizes()) + ", but must be " + spelled(expected));
    }
    if (!std::all_of(values.begin(), values.end(), [](float v) { return std::isfinite(v); })) {
      reject(name, "holds NaN or infinity");
    }
    std::erase(unread_, file_of(name));
    return values;
  }

  fs::path folder_;
  std::vector<fs::path> unread_;
};

std::string numbered(const char* list, std::size_t index) {
  return list + ("." + std::to_string(index));
}

std::vector<encoder_stage> read_encoder(weight_reader& reader) {
  std::vector<encoder_stage> stages;
  while (stages.size() < 2 || reader.has_unread(numbered("encoder.stages", stages.size()) + ".")) {
    const std::string name = numbered("encoder.stages", stages.size()) + ".0.convs";
    block_weights first =
        reader.block(name + ".0", stages.empty() ? 1 : stages.back().width(), any);
    const index_t width = first.scale.size();
    stages.push_back({std::move(first), reader.block(name + ".1", width, width)});
  }
  return stages;
}

}  // namespace

std::vector<fs::path> weight_files(const fs::path& folder) {
  if (!fs::is_directory(folder)) {
    throw std::runtime_error(folder.string() +
                             " is no folder of weights; export_weights.py makes one");
  }
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (name.ends_with(".npy") && (name.starts_with("encoder.") || name.starts_with("decoder."))) {
      files.push_back(entry.path());
    }
  }
  return files;
}

weights load_weights(const fs::path& folder) {
  weight_reader reader(folder);
  std::vector<encoder_stage> encoder = read_encoder(reader);
  std::vector<decoder_stage> decoder;
  for (std::size_t below = encoder.size() - 1; below > 0; --below) {
    const index_t width = encoder[below - 1].width();
    const std::string name = numbered("decoder.stages", decoder.size()) + ".convs";
    conv_weights up = reader.conv(numbered("decoder.transpconvs", decoder.size()),
                                  {encoder[below].width(), width, any, any, any}, 1);
    encoder[below].stride = extent_of(up.w);  // the way up undoes the way down
    block_weights first = reader.block(name + ".0", 2 * width, width);
    decoder.push_back({std::move(up), std::move(first), reader.block(name + ".1", width, width)});
  }
  conv_weights head = reader.conv(numbered("decoder.seg_layers", decoder.size() - 1),
                                  {any, encoder.front().width(), 1, 1, 1});
  reader.expect_all_read();
  return {std::move(encoder), std::move(decoder), std::move(head)};
}

void check_window(const weights& trained, const triple& window) {
  triple stride{1, 1, 1};
  for (const encoder_stage& stage : trained.encoder) {
    for (std::size_t i = 0; i < 3; ++i) stride[i] *= stage.stride[i];
  }
  const auto reject = [&](const char* rule) {
    throw std::runtime_error("--window is " + spelled(window) + ", but these weights need " + rule +
                             spelled(stride));
  };
  for (std::size_t i = 0; i < 3; ++i) {
    if (window[i] % stride[i] != 0) reject("multiples of ");
  }
  // The coarsest level would be one voxel, which has no variance to normalise by.
  if (window == stride) reject("one larger than ");
}

}  // namespace nnunet
