// The two passes of instance, group and batch norm, as steps of blocks.hpp. An activation alone is
// the same passes with no reduction.
#pragma once

#include <algorithm>

#include "gradkern/cpu/norm/blocks.hpp"

namespace gradkern::detail::norms {

/// How a set is standardised whose moments are not being measured.
template <class T>
standardisation<accumulator_t<T>> known_set(const norm_inputs<T>& in, index_t sample,
                                            index_t group) {
  return known_set(in, sample, group, [](const channel_values<const T>& values, index_t channel) {
    return value_at(values, channel);
  });
}

template <class T, class S = accumulator_t<T>>
affine_terms<S> channel_terms(const norm_inputs<T>& in, const standardisation<S>& set,
                              index_t channel) {
  return affine_terms_of(set, value_at(in.scale, channel, 1),
                         value_at(in.shift, channel, no_shift<S>));
}

/// Calls `visit(group, lines)` for each set of a block, whose lines are numbered within the block.
template <class Visit>
void for_each_set(const block& b, index_t group_size, const Visit& visit) {
  index_t group = b.channels.begin / group_size;
  for (index_t line = 0; line < b.channels.size(); line += group_size) {
    visit(group++, interval{line, line + group_size});
  }
}

template <class T, class Arch>
class forward_by_channels final : public block_pass<accumulator_t<T>> {
  using S = accumulator_t<T>;
  using kernels = sheet_kernels<S, Arch>;

 public:
  forward_by_channels(const forward_problem<T>& p, const tiling<T, Arch>& tiles,
                      const moments_table<double>& measured)
      : p_(p), tiles_(tiles), measured_(measured) {
    this->reduces = p.in.source == moments_from::input;
    this->maps = p.grid.has[of_out];
  }

  void prepare(const block& /*b*/, const line_terms<S>& /*terms*/) const override {}

  void reduce(const tile& t, const line_terms<S>& /*terms*/, index_t known, line_totals totals,
              scratch memory) const override {
    kernels::add_moments(tiles_.shape_of(t, sets_of::channels),
                         tiles_.read(of_x, p_.in.x, t, memory), known, totals);
  }

  void join(line_totals totals, index_t known, line_totals more, index_t fresh,
            index_t channels) const override {
    const moments_merger merge(known, fresh);
    for (index_t c = 0; c < channels; ++c) {
      merge(totals.first[c], totals.second[c], more.first[c], more.second[c]);
    }
  }

  void conclude(const block& b, line_totals totals, const line_terms<S>& terms) const override {
    const index_t positions = p_.grid.positions();
    const double per_cell = 1 / static_cast<double>(positions * p_.in.group);
    const auto measure = [&](index_t group, interval lines) {
      double mean = totals.first[lines.begin];
      double squares = totals.second[lines.begin];
      for (index_t c = lines.begin + 1; c < lines.end; ++c) {
        moments_merger((c - lines.begin) * positions, positions)(mean, squares, totals.first[c],
                                                                 totals.second[c]);
      }
      const moments found = finish_moments<S>(mean, squares, per_cell, true);
      if (measured_.data != nullptr)
        store_moments(measured_, measured_.offset(b.sample, group), found);
      return standardisation<S>(found, p_.in.eps);
    };
    for_each_set(b, p_.in.group, [&](index_t group, interval lines) {
      const auto set = this->reduces ? measure(group, lines) : known_set(p_.in, b.sample, group);
      for (index_t c = lines.begin; c < lines.end; ++c) {
        terms.set(c, channel_terms(p_.in, set, b.channels.begin + c));
      }
    });
  }

  void map(const tile& t, const line_terms<S>& terms, scratch memory) const override {
    kernels::forward({tiles_.map_shape_of(t, sets_of::channels),
                      terms,
                      p_.activation,
                      tiles_.read(of_x, p_.in.x, t, memory),
                      tiles_.read(of_residual, p_.in.residual, t, memory),
                      {}},
                     tiles_.target(of_out, p_.y, t, memory));
    tiles_.commit(of_out, p_.y, t, memory);
  }

 private:
  const forward_problem<T>& p_;
  const tiling<T, Arch>& tiles_;
  moments_table<double> measured_;
};

template <class T, class Arch>
class backward_by_channels final : public block_pass<accumulator_t<T>> {
  using S = accumulator_t<T>;
  using kernels = sheet_kernels<S, Arch>;

 public:
  /// `shares` receives each sample's share of dshift and dscale, as [samples, channels].
  backward_by_channels(const backward_problem<T>& p, const tiling<T, Arch>& tiles,
                       line_totals shares)
      : p_(p), tiles_(tiles), shares_(shares) {
    this->through_moments = p.in.source == moments_from::input;
    this->reduces = (this->through_moments || p.wants_parameters) && !p.sums.present();
  }

  void prepare(const block& b, const line_terms<S>& terms) const override {
    for_each_set(b, p_.in.group, [&](index_t group, interval lines) {
      const standardisation<S> set = known_set(p_.in, b.sample, group);
      for (index_t c = lines.begin; c < lines.end; ++c) {
        terms.set(c, channel_terms(p_.in, set, b.channels.begin + c));
      }
    });
  }

  void reduce(const tile& t, const line_terms<S>& terms, index_t /*known*/, line_totals totals,
              scratch memory) const override {
    kernels::add_sums(inputs_of(t, tiles_.shape_of(t, sets_of::channels), terms, memory), totals);
  }

  void join(line_totals totals, index_t /*known*/, line_totals more, index_t /*fresh*/,
            index_t channels) const override {
    for (index_t c = 0; c < channels; ++c) {
      totals.first[c] += more.first[c];
      totals.second[c] += more.second[c];
    }
  }

  void conclude(const block& b, line_totals totals, const line_terms<S>& terms) const override {
    if (!this->through_moments && !p_.wants_parameters) return;
    const double per_cell = 1 / static_cast<double>(p_.grid.positions() * p_.in.group);
    const index_t first_share = b.sample * p_.grid.channels.size + b.channels.begin;
    for_each_set(b, p_.in.group, [&](index_t group, interval lines) {
      const standardisation<S> set = known_set(p_.in, b.sample, group);
      double sum_g = 0;
      double sum_gu = 0;
      for (index_t c = lines.begin; c < lines.end; ++c) {
        const auto known = [&](int which) {
          return p_.sums.at(b.sample, b.channels.begin + c, which);
        };
        const double sum_dz = this->reduces ? totals.first[c] : known(0);
        const double sum_dzu = this->reduces ? set.sum_with_u(sum_dz, totals.second[c]) : known(1);
        const double scale = value_at(p_.in.scale, b.channels.begin + c, 1);
        sum_g += scale * sum_dz;
        sum_gu += scale * sum_dzu;
        if (!p_.wants_parameters) continue;
        shares_.first[first_share + c] = sum_dz;
        shares_.second[first_share + c] = sum_dzu;
      }
      if (!this->through_moments) return;
      const moment_terms<S> owed = moment_terms_of(set, sum_g * per_cell, sum_gu * per_cell);
      for (index_t c = lines.begin; c < lines.end; ++c) terms.set(c, owed);
    });
  }

  void map(const tile& t, const line_terms<S>& terms, scratch memory) const override {
    kernels::backward(inputs_of(t, tiles_.map_shape_of(t, sets_of::channels), terms, memory),
                      tiles_.target(of_out, p_.dx, t, memory),
                      tiles_.target(of_dresidual, p_.dresidual, t, memory));
    tiles_.commit(of_out, p_.dx, t, memory);
    tiles_.commit(of_dresidual, p_.dresidual, t, memory);
  }

 private:
  sheet_inputs<S> inputs_of(const tile& t, const sheet_shape& shape, const line_terms<S>& terms,
                            scratch memory) const {
    return {shape,
            terms,
            p_.activation,
            tiles_.read(of_x, p_.in.x, t, memory),
            tiles_.read(of_residual, p_.in.residual, t, memory),
            tiles_.read(of_dy, p_.dy, t, memory)};
  }

  const backward_problem<T>& p_;
  const tiling<T, Arch>& tiles_;
  line_totals shares_;
};

}  // namespace gradkern::detail::norms
