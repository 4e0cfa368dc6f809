#include "tests/cuda/simulator/machine.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

namespace comet::simulator {
namespace {

constexpr std::align_val_t alignment{256};
// With `Settings::host_memory`, the host seems to be at most this many operations ahead of a stream.
constexpr std::uint64_t host_memory_lead = 16;

void join(Clock& clock, const Clock& other) {
  for (std::size_t i = 0; i < most_streams; ++i) clock[i] = std::max(clock[i], other[i]);
}

bool precedes(const Clock& earlier, const Clock& later) {
  return std::ranges::equal(earlier, later, std::less_equal{});
}

}  // namespace

Stream* Machine::create_stream(int device) {
  return streams_.size() == most_streams ? nullptr : &streams_.emplace_back(Stream{streams_.size(), device});
}

bool Machine::any_capturing() const { return std::ranges::any_of(streams_, &Stream::capturing); }

void Machine::enqueue(Stream& stream, std::function<void()> run) {
  if (stream.capturing) breaches.emplace_back("work is queued on a stream under capture");
  join(stream.clock, known_to_host_);
  ++stream.clock[stream.index];
  stream.queue.push_back({stream.clock, std::move(run)});
  if (settings.host_memory) finish();
}

void Machine::make_wait(Stream& stream, const Clock& clock) {
  join(stream.clock, clock);
  enqueue(stream, [] {});
}

bool Machine::has_run(const Clock& clock, std::size_t but_for) const {
  for (std::size_t i = 0; i < streams_.size(); ++i) {
    if (i != but_for && done_[i] < clock[i]) return false;
  }
  return true;
}

bool Machine::step() {
  std::vector<Stream*> ready;
  for (Stream& stream : streams_) {
    if (!stream.queue.empty() && has_run(stream.queue.front().clock, stream.index)) ready.push_back(&stream);
  }
  if (ready.empty()) return false;
  Stream& stream = *ready[random() % ready.size()];
  running_ = &stream;
  ++operations_;
  stream.queue.front().run();
  stream.queue.pop_front();
  ++done_[stream.index];
  return true;
}

void Machine::drift() {
  while (std::bernoulli_distribution(settings.pace)(random) && step()) {
  }
}

bool Machine::poll(const Clock& clock) {
  const bool is_recent = std::ranges::equal(
      clock, done_, [](auto then, auto now) { return then == 0 || now < then + host_memory_lead; });
  if (!has_run(clock) || (settings.host_memory && is_recent && random() % 3 != 0)) return false;
  join(known_to_host_, clock);
  return true;
}

void Machine::wait(const Clock& clock) {
  while (!has_run(clock)) step();
  join(known_to_host_, clock);
}

void Machine::wait_on_host(const Clock& clock) {
  ++waits;
  wait(clock);
}

void Machine::finish() {
  for (const Stream& stream : streams_) wait(stream.clock);
}

void Machine::run_unseen() {
  while (step()) {
  }
}

bool Machine::take(std::size_t size) {
  if (size > settings.capacity - std::min(settings.capacity, bytes_in_use)) return false;
  bytes_in_use += size;
  peak_bytes = std::max(peak_bytes, bytes_in_use);
  return true;
}

void Machine::map(void* start, std::size_t size, int device) {
  mprotect(start, size, PROT_READ | PROT_WRITE);
  std::memset(start, static_cast<int>(random() % 255) + 1, size);
  auto* bytes = static_cast<std::byte*>(start);
  regions_[bytes] = {{bytes, [](std::byte* /*memory*/) {}}, size, device};
}

bool Machine::unmap(void* start, std::size_t size) {
  const auto region = regions_.extract(static_cast<std::byte*>(start));
  last_region_ = nullptr;
  mprotect(start, size, PROT_NONE);
  return !region || (precedes(region.mapped().reads, known_to_host_) &&
                     precedes(region.mapped().writes, known_to_host_));
}

void* Machine::allocate(std::size_t size, Stream* stream, std::size_t waste) {
  if (stream != nullptr && !take(size + waste)) return nullptr;
  auto* start = static_cast<std::byte*>(operator new(size, alignment));
  std::memset(start, static_cast<int>(random() % 255) + 1, size);
  regions_[start] = {{start, [](std::byte* memory) { operator delete(memory, alignment); }},
                     size,
                     stream == nullptr ? any_device : stream->device,
                     waste};
  if (stream == nullptr) return start;
  // Earlier work on the stream may be using the same memory under another name.
  enqueue(*stream, [this, start, size] { may_touch(start, size, Access::write); });
  return start;
}

bool Machine::release(const void* start, Stream& stream) {
  Region* region = region_of(start);
  if (region == nullptr || region->memory.get() != start || std::exchange(region->released, true))
    return false;
  bytes_in_use -= region->size + region->waste;
  enqueue(stream, [this, region] {
    if (objection(region->memory.get(), region->size, Access::write) != nullptr) {
      breaches.emplace_back("memory is freed while another stream may use it");
    }
    last_region_ = nullptr;
    regions_.erase(region->memory.get());
  });
  return true;
}

Machine::Region* Machine::region_of(const void* address) {
  const auto holds = [&](const Region& region) {
    return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(region.memory.get()) <
           region.size;
  };
  if (last_region_ != nullptr && holds(*last_region_)) return last_region_;
  auto after = regions_.upper_bound(static_cast<const std::byte*>(address));
  if (after == regions_.begin() || !holds((--after)->second)) return nullptr;
  return last_region_ = &after->second;
}

bool Machine::is_pinned(const void* address) {
  const Region* region = region_of(address);
  return region != nullptr && region->device == any_device;
}

int Machine::device_of(const void* address) {
  if (settings.host_memory) return 0;
  const Region* region = region_of(address);
  return region == nullptr || region->released ? any_device : region->device;
}

const char* Machine::objection(const void* address, std::size_t size, Access access) {
  if (settings.host_memory) return nullptr;
  Region* region = region_of(address);
  if (region == nullptr ||
      size > region->size -
                 static_cast<std::size_t>(static_cast<const std::byte*>(address) - region->memory.get())) {
    return "device memory is touched out of bounds, or after it was freed";
  }
  if (region->device == any_device) return nullptr;
  const bool writes = access != Access::read;
  if (std::exchange(writes ? region->written_by : region->read_by, operations_) == operations_)
    return nullptr;
  if (region->device != running_->device) return "another device's memory is touched";
  const Clock& now = running_->queue.front().clock;
  if (!precedes(region->writes, now) || (writes && !precedes(region->reads, now))) {
    return "two streams touch the same memory with no wait between";
  }
  (writes ? region->writes : region->reads)[running_->index] = now[running_->index];
  return nullptr;
}

bool Machine::may_touch(const void* address, std::size_t size, Access access) {
  const char* rule = objection(address, size, access);
  if (rule != nullptr) breaches.emplace_back(rule);
  return rule == nullptr;
}

void Machine::launch(const std::string& name, const void* arguments, std::uint32_t blocks,
                     std::uint32_t threads) {
  if (name == settings.idle_kernel) return;
  if (const char* rule = run_kernel(*find_kernel(name), arguments, blocks, threads, *this, random)) {
    breaches.push_back(name + ", block " + std::to_string(running_block) + ", thread " +
                       std::to_string(running_thread) + ": " + rule);
  }
}

}  // namespace comet::simulator
