#include "runtime/core.hpp"

#include <algorithm>
#include <new>
#include <utility>

#include "runtime/host/system_memory.hpp"

namespace comet {
namespace {

// Set while this thread holds a core's lock: a device may call back into a framework that collects garbage.
thread_local bool inside = false;

/// Backward frees all that a limit or a budget lets forward hold, and the next step would fault it in again.
std::size_t warm_limit(const Settings& settings) {
  const std::uint64_t capacity = host_memory().capacity;
  return settings.host_pool_size +
         std::max(settings.memory_limit.on(capacity), settings.memory_budget.on(capacity));
}

}  // namespace

Core::Locked::Locked(Core& core) : core_(core) {
  core_.mutex_.lock();
  inside = true;
  core_.drain_forgotten();
}

Core::Locked::~Locked() {
  core_.drain_forgotten();
  inside = false;
  core_.mutex_.unlock();
}

void Core::Locked::set_workers(Workers workers) const {
  if (!core_.forked_) core_.workers_ = workers;
}

void Core::Locked::set_accelerators(DeviceLookup accelerators) const {
  if (!core_.accelerators_) core_.accelerators_ = std::move(accelerators);
}

Core::Core(Settings settings, RunInfo info)
    : settings_(std::move(settings)),
      pool_(settings_.host_pool_size > 0 ? PagePool::default_capacity() : 0, warm_limit(settings_)),
      host_(&pool_, workers_),
      report_(std::move(info), settings_),
      policy_(settings_),
      runtime_(settings_, policy_, report_, [this](int number) { return device(number); }),
      sampler_(policy_, report_, [this](int number) { return device(number); }) {}

Device* Core::device(int number) {
  if (number == host_device) return &host_;
  return number >= 0 && accelerators_ ? accelerators_(number) : nullptr;
}

void Core::forget(Handle handle) noexcept {
  if (!inside && mutex_.try_lock()) {
    inside = true;
    runtime_.forget(handle);
    drain_forgotten();
    inside = false;
    mutex_.unlock();
    return;
  }
  const std::lock_guard lock(forgotten_mutex_);
  try {
    forgotten_.push_back(handle);
    has_forgotten_ = true;
  } catch (const std::bad_alloc&) {
    return;  // The record leaks, which harms no result.
  }
}

bool Core::give_back() noexcept {
  if (inside || !mutex_.try_lock()) return false;
  inside = true;
  drain_forgotten();
  const bool has_freed = runtime_.give_back();
  inside = false;
  mutex_.unlock();
  return has_freed;
}

void Core::drain_forgotten() noexcept {
  if (!has_forgotten_) return;
  std::vector<Handle> handles;
  {
    const std::lock_guard lock(forgotten_mutex_);
    handles.swap(forgotten_);
    has_forgotten_ = false;
  }
  for (const Handle handle : handles) runtime_.forget(handle);
}

void Core::before_fork() noexcept {
  mutex_.lock();
  runtime_.tiers().before_fork();
  forgotten_mutex_.lock();
  pool_.mutex().lock();
}

void Core::after_fork(bool in_child) noexcept {
  if (in_child) {
    forked_ = true;
    workers_ = {};
    report_.forget_parent();
    runtime_.tiers().restart_in_child();
    runtime_.ledger().restart_totals();
    peak_watch_.emplace(runtime_, policy_, report_);
  }
  pool_.mutex().unlock();
  forgotten_mutex_.unlock();
  mutex_.unlock();
}

}  // namespace comet
