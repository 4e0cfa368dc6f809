// The simulated devices: streams that run late, and memory that remembers who touched it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "tests/cuda/simulator/blocks.hpp"
#include "tests/cuda/simulator/simulator.hpp"

namespace comet::simulator {

inline constexpr std::size_t most_streams = 16;
inline constexpr int any_device = -1;

/// For each stream, how many of its operations are promised to come first.
using Clock = std::array<std::uint64_t, most_streams>;

struct Operation {
  Clock clock;
  std::function<void()> run;
};

struct Stream {
  std::size_t index;
  int device;
  bool capturing = false;
  Clock clock{};  ///< Of the next operation.
  std::deque<Operation> queue;
};

/// Not thread-safe.
class Machine final : private Guard {
 public:
  Settings settings;
  std::mt19937_64 random;
  std::vector<std::string> breaches;
  std::size_t bytes_in_use = 0, peak_bytes = 0;
  std::size_t waits = 0;

  /// Null if there are too many.
  Stream* create_stream(int device);
  [[nodiscard]] bool any_capturing() const;

  void enqueue(Stream& stream, std::function<void()> run);
  void make_wait(Stream& stream, const Clock& clock);
  /// Lets the streams run for a random while.
  void drift();
  /// Whether everything up to `clock` has run. If so, the host now knows.
  bool poll(const Clock& clock);
  void wait(const Clock& clock);
  /// The same, for a call that the real driver may block in.
  void wait_on_host(const Clock& clock);
  void finish();
  /// The same, but the host learns nothing from it.
  void run_unseen();

  /// Null past the capacity. With no stream, it is host memory that every device can reach. `waste` counts
  /// as used, and cannot be touched.
  void* allocate(std::size_t size, Stream* stream, std::size_t waste = 0);
  /// False if that is not the start of a live allocation.
  bool release(const void* start, Stream& stream);
  /// Counts physical memory that has no address yet. False past the capacity.
  bool take(std::size_t size);
  /// Makes reserved addresses usable, with values that nothing wrote.
  void map(void* start, std::size_t size, int device);
  /// False unless the host knows that all work on them has ended. Any later touch faults.
  bool unmap(void* start, std::size_t size);
  /// `any_device` if it is not device memory.
  int device_of(const void* address);
  bool is_pinned(const void* address);

  // For a running operation.
  bool may_touch(const void* address, std::size_t size, Access access);
  void launch(const std::string& name, const void* arguments, std::uint32_t blocks, std::uint32_t threads);

 private:
  struct Region {
    std::shared_ptr<std::byte> memory;
    std::size_t size;
    int device;
    std::size_t waste = 0;
    bool released = false;
    Clock reads{}, writes{};
    std::uint64_t read_by = 0, written_by = 0;  ///< The last operation that was checked.
  };

  const char* objection(const void* address, std::size_t size, Access access) override;
  Region* region_of(const void* address);
  [[nodiscard]] bool has_run(const Clock& clock, std::size_t but_for = most_streams) const;
  bool step();

  std::deque<Stream> streams_;
  Clock done_{}, known_to_host_{};
  std::map<const std::byte*, Region> regions_;
  Region* last_region_ = nullptr;
  const Stream* running_ = nullptr;
  std::uint64_t operations_ = 0;
};

}  // namespace comet::simulator
