// Runs reads and writes beside the program, one after another.
#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>

namespace comet {

/// The thread starts with the first job. Only one thread at a time may call it.
class IoThread {
 public:
  IoThread();
  ~IoThread();
  IoThread(const IoThread&) = delete;
  IoThread& operator=(const IoThread&) = delete;

  /// A forked child has no such thread, so there the job runs at once.
  std::future<void> submit(std::packaged_task<void()> job);
  /// Waits for all jobs. A child must inherit none that is unfinished.
  void drain();

 private:
  void work();

  pid_t process_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::packaged_task<void()>> jobs_;  ///< An empty one ends the thread.
  std::thread thread_;
};

}  // namespace comet
