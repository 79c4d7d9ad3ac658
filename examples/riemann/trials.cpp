#include "riemann/trials.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <stdexcept>

#include "gradkern/spd.hpp"
#include "support/npy.hpp"

namespace riemann {
namespace {

struct subject_trials {
  std::vector<index_t> train;
  std::vector<index_t> test;
};

tensor read_column(const std::string& path, index_t trials) {
  tensor column = example::read_npy<double>(path, 1);
  if (column.size() != trials) {
    throw std::runtime_error(path + " has " + std::to_string(column.size()) +
                             " entries, but must have " + std::to_string(trials));
  }
  if (!std::all_of(column.begin(), column.end(), [](double v) { return std::isfinite(v); })) {
    throw std::runtime_error(path + " holds a NaN or an infinity");
  }
  return column;
}

std::map<double, subject_trials> split_by_subject(const trial_files& files, index_t trials) {
  const tensor split = read_column(files.split, trials);
  const tensor subjects =
      files.subjects.empty() ? tensor({trials}) : read_column(files.subjects, trials);
  std::map<double, subject_trials> all;
  for (index_t i = 0; i < trials; ++i) {
    if (split(i) != 0 && split(i) != 1) {
      throw std::runtime_error(files.split + " must hold only 0, to train, and 1, to test");
    }
    subject_trials& own = all[subjects(i)];
    (split(i) == 0 ? own.train : own.test).push_back(i);
  }
  const auto lacks = [](const auto& own) {
    return own.second.train.empty() || own.second.test.empty();
  };
  if (std::any_of(all.begin(), all.end(), lacks)) {
    throw std::runtime_error(files.split + " must give each subject trials to train and to test");
  }
  return all;
}

/// Throws for a bad matrix now, while its index is the one that it has in the file.
void check_definite(const tensor& x) {
  gk::logm(gk::cpu{}, x, tensor(x.sizes()));
}

tensor gather(const tensor& x, const std::vector<index_t>& trials) {
  tensor part({trials.size(), x.size(1), x.size(2)});
  double* next = part.data();
  for (const index_t i : trials) next = std::copy_n(&x(i, 0, 0), x.stride(0), next);
  return part;
}

/// Returns the label that is predicted for each of the subject's test trials.
std::map<index_t, double> predict(const tensor& x, const tensor& labels, const subject_trials& own,
                                  const classifier& classify) {
  task job{gather(x, own.train), {}, 0, gather(x, own.test)};
  std::vector<double> names;
  for (const index_t i : own.train) {
    const auto known = std::find(names.begin(), names.end(), labels(i));
    job.labels.push_back(known - names.begin());
    if (known == names.end()) names.push_back(labels(i));
  }
  job.classes = std::ssize(names);
  const tensor scores = classify(job);
  std::map<index_t, double> predicted;
  for (std::size_t k = 0; k < own.test.size(); ++k) {
    const double* row = &scores(k, 0);
    const auto best = std::max_element(row, row + job.classes) - row;
    predicted[own.test[k]] = names[static_cast<std::size_t>(best)];
  }
  return predicted;
}

}  // namespace

std::vector<double> evaluate(const trial_files& files, const classifier& classify) {
  tensor x = example::read_npy<double>(files.covariances, 3);
  if (x.empty() || x.size(1) != x.size(2)) {
    throw std::runtime_error(files.covariances + " is " + to_string(x.sizes()) +
                             ", but must be [trials, n, n], and not empty");
  }
  for (double& value : x) value *= files.scale;
  check_definite(x);
  const tensor labels = read_column(files.labels, x.size(0));
  std::map<index_t, double> all;
  const auto report = [&](const std::map<index_t, double>& predicted) {
    const auto right = std::count_if(predicted.begin(), predicted.end(), [&](const auto& trial) {
      return trial.second == labels(trial.first);
    });
    std::printf("%td of %zu right (%.1f%%)\n", right, predicted.size(),
                100 * static_cast<double>(right) / static_cast<double>(predicted.size()));
  };
  for (const auto& [subject, own] : split_by_subject(files, x.size(0))) {
    std::map<index_t, double> predicted = predict(x, labels, own, classify);
    std::printf("subject %g: ", subject);
    report(predicted);
    all.merge(predicted);
  }
  std::printf("held out: ");
  report(all);
  std::vector<double> predictions;
  predictions.reserve(all.size());
  for (const auto& [trial, label] : all) predictions.push_back(label);
  return predictions;
}

void expect_predictions(const std::vector<double>& predictions, const std::string& path) {
  const tensor expected = read_column(path, std::ssize(predictions));
  if (!std::equal(predictions.begin(), predictions.end(), expected.begin())) {
    throw std::runtime_error("the predictions are not those of " + path);
  }
  std::printf("All %zu predictions are those of %s.\n", predictions.size(), path.c_str());
}

}  // namespace riemann
