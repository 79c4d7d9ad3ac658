#include "support/cases.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <stdexcept>

namespace test {
namespace {

void flatten(const json& value, double*& next) {
  if (!value.is_array()) {
    *next++ = number_of(value);
    return;
  }
  for (const json& item : value) flatten(item, next);
}

}  // namespace

std::vector<json> load_cases(const std::string& file, std::initializer_list<const char*> ops) {
  // A program that was built on one machine may run on another, which has the GPU.
  const char* moved = std::getenv("GRADKERN_SOURCE_DIR");
  std::ifstream stream(std::string(moved ? moved : GRADKERN_SOURCE_DIR) + "/tests/cases/" + file);
  std::vector<json> cases;
  for (const json& item : json::parse(stream)) {
    const auto op = item.at("op").get<std::string>();
    if (ops.size() == 0 || std::find(ops.begin(), ops.end(), op) != ops.end()) {
      cases.push_back(item);
    }
  }
  if (cases.empty()) throw std::runtime_error(file + " has no such case");
  return cases;
}

double number_of(const json& value) {
  return value.is_string() ? std::stod(value.get<std::string>()) : value.get<double>();
}

gk::tensor<double> tensor_of(const json& value) {
  gk::shape sizes;
  if (value.is_object()) {
    sizes = value.at("shape").get<std::vector<index_t>>();
    if (value.contains("fill")) return filled(sizes, number_of(value["fill"]));
  }
  for (const json* level = &value; level->is_array(); level = &level->at(0)) {
    sizes.push_back(static_cast<index_t>(level->size()));
  }
  gk::tensor<double> values(sizes);
  double* next = values.data();
  flatten(value.is_object() ? value.at("data") : value, next);
  return values;
}

}  // namespace test
