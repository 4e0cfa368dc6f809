// One process's instance of the library: everything that a tap talks to, behind one lock.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "config/settings.hpp"
#include "policy/policy.hpp"
#include "profiler/report.hpp"
#include "runtime/host/host_device.hpp"
#include "runtime/host/page_pool.hpp"
#include "runtime/host/workers.hpp"
#include "runtime/peak/peak_watch.hpp"
#include "runtime/records/runtime.hpp"
#include "runtime/sampling/sampler.hpp"

namespace comet {

class Core {
 public:
  /// The only way to the parts, so that the lock cannot be forgotten.
  class Locked {
   public:
    explicit Locked(Core& core);
    ~Locked();
    Locked(const Locked&) = delete;
    Locked& operator=(const Locked&) = delete;

    [[nodiscard]] Runtime& runtime() const { return core_.runtime_; }
    [[nodiscard]] Sampler& sampler() const { return core_.sampler_; }
    [[nodiscard]] PeakWatch& peak_watch() const { return *core_.peak_watch_; }
    [[nodiscard]] Policy& policy() const { return core_.policy_; }
    [[nodiscard]] Report& report() const { return core_.report_; }
    /// Ignored in a forked child, where the parent's OpenMP threads no longer exist.
    void set_workers(Workers workers) const;
    /// Where the devices other than the host are found. Only the first call counts, as they hold tensors.
    void set_accelerators(DeviceLookup accelerators) const;

   private:
    Core& core_;
  };

  /// Throws PolicyError.
  Core(Settings settings, RunInfo info);

  [[nodiscard]] const Settings& settings() const { return settings_; }
  /// It has a lock of its own.
  [[nodiscard]] PagePool& pool() { return pool_; }

  /// Never waits: a garbage collector may call it on any thread, at any moment.
  void forget(Handle handle) noexcept;

  /// `Runtime::give_back`, from inside a framework's allocator. The thread that holds the lock may be waiting
  /// for that allocator, so then this does nothing.
  bool give_back() noexcept;

  void before_fork() noexcept;
  void after_fork(bool in_child) noexcept;

 private:
  void drain_forgotten() noexcept;
  Device* device(int number);

  Settings settings_;
  std::mutex mutex_;
  std::mutex forgotten_mutex_;
  std::vector<Handle> forgotten_;
  std::atomic<bool> has_forgotten_ = false;  ///< Spares each call the second lock.
  bool forked_ = false;
  PagePool pool_;
  Workers workers_;
  HostDevice host_;
  Report report_;
  DeviceLookup accelerators_;
  Policy policy_;
  Runtime runtime_;
  Sampler sampler_;
  std::optional<PeakWatch> peak_watch_{std::in_place, runtime_, policy_, report_};  ///< Made anew in a child.
};

}  // namespace comet
