// Checks where a program is to write, before it spends time on its work.
#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>

namespace example {

/// Throws if `path` cannot be a file, or is one of `inputs` under any name.
inline void check_output_path(const std::filesystem::path& path,
                              const std::vector<std::filesystem::path>& inputs) {
  const auto refuse = [&](const std::string& reason) {
    throw std::runtime_error("cannot write " + path.string() + ": " + reason);
  };
  if (path.empty()) throw std::runtime_error("cannot write a file: its name is empty");
  if (std::filesystem::is_directory(path)) refuse("it is a folder");
  if (path.has_parent_path() && !std::filesystem::is_directory(path.parent_path()))
    refuse("there is no folder " + path.parent_path().string());
  for (const std::filesystem::path& input : inputs) {
    if (std::error_code missing; std::filesystem::equivalent(path, input, missing))
      refuse("it is the input " + input.string());
  }
}

}  // namespace example
