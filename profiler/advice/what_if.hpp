// Estimates of other runs, from one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "config/settings.hpp"
#include "profiler/reading/run.hpp"

namespace comet {

struct LargestBatch {
  double factor = 0;                  ///< Over this run's. 0 if not even the model fits.
  std::optional<std::uint64_t> size;  ///< If this run's is known.
};

struct WhatIf {
  std::uint64_t without_libcomet = 0;  ///< The peak, under an allocator that wastes nothing.
  std::uint64_t least_limit = 0;       ///< The least `memory_limit` that can be met. 0 if that is unknown.
  std::optional<std::uint64_t> least_limit_with_file;  ///< On the host, with an `offload_dir`.
  std::uint64_t memory = 0;                            ///< For which the next two are.
  std::optional<std::uint64_t> batch;
  std::optional<LargestBatch> largest_batch, largest_plain_batch;
};

/// With no `memory`, the batches are for the device that the run had. Nothing before the first backward pass.
std::optional<WhatIf> what_if(const Rank& rank, const Amount& memory);

/// Each as a heading and its answer.
std::vector<std::pair<std::string, std::string>> in_words(const WhatIf& estimates);

/// The first extent of most saved activations, if they agree on one.
std::optional<std::uint64_t> batch_size_of(const Rank& rank);

}  // namespace comet
