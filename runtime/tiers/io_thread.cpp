#include "runtime/tiers/io_thread.hpp"

#include <unistd.h>

#include <csignal>
#include <utility>

namespace comet {

IoThread::IoThread() : process_(getpid()) {}

IoThread::~IoThread() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    jobs_.emplace_back();
  }
  wake_.notify_one();
  thread_.join();
}

std::future<void> IoThread::submit(std::packaged_task<void()> job) {
  std::future<void> done = job.get_future();
  if (getpid() != process_) {
    job();
    return done;
  }
  if (!thread_.joinable()) thread_ = std::thread([this] { work(); });
  {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
  }
  wake_.notify_one();
  return done;
}

void IoThread::drain() {
  if (thread_.joinable()) submit(std::packaged_task<void()>([] {})).wait();
}

void IoThread::work() {
  // The program's signals are for its own threads, and a limit on the size of files must fail only the write.
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return !jobs_.empty(); });
    std::packaged_task<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    if (!job.valid()) return;
    job();
  }
}

}  // namespace comet
