// What the demo accepts as its scan and its mask, and what and where the examples write.

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "support/catch.hpp"
#include "support/npy.hpp"
#include "support/npy_writer.hpp"
#include "support/output_path.hpp"
#include "unet/scan.hpp"

namespace {

namespace fs = std::filesystem;

struct folder_of_files {
  folder_of_files() { fs::create_directory(folder); }
  ~folder_of_files() { fs::remove_all(folder); }

  /// Saves one byte for each digit.
  std::string save(const std::string& name, const std::string& shape, std::string digits) const {
    const std::string header = "{'descr': '|u1', 'fortran_order': False, 'shape': " + shape + "}\n";
    for (char& digit : digits) digit = static_cast<char>(digit - '0');
    std::ofstream(folder / name, std::ios::binary)
        << "\x93NUMPY\x01" << '\0' << static_cast<char>(header.size()) << '\0' << header << digits;
    return folder / name;
  }

  fs::path folder =
      fs::temp_directory_path() / ("gradkern" + std::to_string(std::random_device()()));
};

template <class Call>
bool fails_with(const Call& call, const std::string& phrase) {
  try {
    call();
  } catch (const std::runtime_error& error) {
    return std::string(error.what()).find(phrase) != std::string::npos;
  }
  return false;
}

}  // namespace

TEST_CASE_METHOD(folder_of_files, "a scan may have an extra axis of size 1") {
  const std::string mask = save("mask.npy", "(3, 1, 2)", "010001");
  for (const char* shape : {"(3, 1, 2, 1)", "(1, 3, 1, 2)", "(1, 3, 1, 2, 1)"}) {
    const unet::scan data = unet::load_scan(save("scan.npy", shape, "020202"), mask);
    CHECK(data.image.sizes() == gradkern::shape{3, 1, 2});
    CHECK(data.image(2, 0, 1) == 1);
  }
  CHECK(fails_with([&] { unet::load_scan(save("scan.npy", "(3, 1, 1, 2)", "020202"), mask); },
                   "must have 3 axes"));
}

TEST_CASE_METHOD(folder_of_files, "each half of a mask needs a foreground and a background") {
  const std::string scan = save("scan.npy", "(3, 1, 2)", "123456");
  for (const char* labels : {"111111", "121212", "010011", "110001", "000001", "010100"}) {
    CAPTURE(labels);
    CHECK(fails_with([&] { unet::load_scan(scan, save("mask.npy", "(3, 1, 2)", labels)); },
                     "both background"));
  }
}

TEST_CASE_METHOD(folder_of_files, "a picture is never written over an input") {
  const fs::path scan = save("scan.npy", "(1,)", "1");
  fs::create_symlink(scan, folder / "soft.png");
  fs::create_hard_link(scan, folder / "hard.png");
  for (const char* name : {"scan.npy", "./scan.npy", "soft.png", "hard.png"}) {
    CAPTURE(name);
    CHECK(fails_with(
        [&] {
          example::check_output_path(folder / name, {folder / "mask.npy", scan});
        },
        "it is the input"));
  }
  CHECK(fails_with([&] { example::check_output_path(folder, {}); }, "is a folder"));
  CHECK(fails_with([&] { example::check_output_path("", {}); }, "is empty"));
  CHECK(fails_with([&] { example::check_output_path(folder / "a/b.png", {}); }, "no folder"));
  CHECK_NOTHROW(example::check_output_path(folder / "new.png", {scan}));
}

TEST_CASE_METHOD(folder_of_files, "an array is written in C order, whatever its strides") {
  const std::uint16_t values[]{0, 1, 2, 3, 4, 65535};
  const gradkern::view<const std::uint16_t> columns(values, {2, 3}, {1, 2});
  example::write_npy(folder / "a.npy", columns);
  const gradkern::tensor<float> read = example::read_npy<float>(folder / "a.npy");
  CHECK(read.sizes() == columns.sizes());
  CHECK(std::vector(read.begin(), read.end()) == std::vector<float>{0, 2, 4, 1, 3, 65535});
  CHECK(fs::file_size(folder / "a.npy") % 64 == 2 * 6);
  CHECK(fails_with([&] { example::write_npy(folder / "a/b.npy", read); }, "b.npy: No such file"));
}
