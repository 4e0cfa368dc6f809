#include "interposer/cuda/calls/address_search.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <vector>

namespace comet::tap {
namespace {

// No allocation lies this low or high, and that rules out most words.
constexpr Address lowest_address = 1ULL << 20;
constexpr Address highest_address = 1ULL << 57;
// A table of addresses is small. Larger uploads are data, and too slow to search.
constexpr std::size_t largest_searched_upload = 64 << 10;

}  // namespace

void search_for_addresses(const void* start, std::size_t size, Access access, Operation& operation) {
  for (std::size_t offset = 0; offset + sizeof(Address) <= size; offset += 4) {
    Address word = 0;
    std::memcpy(&word, static_cast<const std::byte*>(start) + offset, sizeof word);
    if (word >= lowest_address && word < highest_address) operation.operands.push_back({word, access});
  }
}

void search_upload(const Call& copy, Operation& operation) {
  auto* source = copy.get<void*>(Meaning::uploaded);
  const std::size_t size = copy.get(Meaning::count_of_bytes);
  if (size > largest_searched_upload) return;
  // The source may be device memory, so the operating system reads it for us, unless a sandbox forbids that.
  std::vector<std::byte> bytes(size);
  const iovec to{bytes.data(), size};
  const iovec from{source, size};
  const ssize_t read = process_vm_readv(getpid(), &to, 1, &from, 1, 0);
  if (read > 0) search_for_addresses(bytes.data(), static_cast<std::size_t>(read), Access::pin, operation);
  if (read >= 0 || errno == EFAULT) return;
  if (std::strstr(copy.hook().name, "HtoD") == nullptr)
    throw std::runtime_error("process_vm_readv is refused, so a copy cannot be searched for addresses");
  search_for_addresses(source, size, Access::pin, operation);
}

}  // namespace comet::tap
