// All that the runtime knows of one saved storage.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "policy/policy.hpp"
#include "profiler/events.hpp"
#include "runtime/device.hpp"
#include "runtime/records/watch_list.hpp"

namespace comet {

using ReaderId = std::uint64_t;

enum class Life : std::uint8_t {
  in_use,    ///< The program may still hold it.
  kept,      ///< Only backward needs it, and it stays as it is.
  stored,    ///< Only the compressed copy exists.
  restored,  ///< The compressed copy and a decoded one exist.
};

struct Record {
  struct Use {
    std::optional<Reader> label;
    std::uint64_t served = 0;  ///< The last restoration that it has read.
  };

  TensorId id = 0;
  Life life = Life::in_use;
  std::size_t size = 0;
  DType type = DType::bits8;
  bool mixed_types = false;
  std::string type_name;
  std::vector<std::int64_t> shape;  ///< Of the first view that was saved.
  std::map<ReaderId, Use> readers;
  ReaderId newest_reader = 0;
  std::size_t unlabelled = 0;
  std::size_t unserved = 0;
  std::uint64_t restorations = 0;

  Choice choice;
  std::unique_ptr<Stored> stored;
  std::optional<Reason> reason;         ///< Why it is kept.
  std::optional<std::size_t> estimate;  ///< Under `observe`: what storing it would take.
  std::optional<double> largest_error;
  double encode_seconds = 0;

  /// The memory that it takes now.
  [[nodiscard]] std::size_t held() const {
    return (stored ? stored->footprint() : 0) + (life == Life::stored ? 0 : size);
  }
};

}  // namespace comet
