// The part of the C ABI that follows saved tensors.
#include <algorithm>
#include <stdexcept>

#include "interposer/entry.hpp"

using comet::with_core;
using Locked = comet::Core::Locked;

namespace {

static_assert(COMET_MOST_DUE == comet::WatchList::most_due);

comet::Handle to_handle(const comet_handle* handle) { return {handle->tensor, handle->reader}; }

void add_reading(comet::Reader& reader, const comet_reading& from) {
  reader.interval = {from.low, from.high, from.inside, from.outside};
  reader.window = {from.input_width,
                   from.inner,
                   std::to_array(from.output),
                   std::to_array(from.kernel),
                   std::to_array(from.stride),
                   std::to_array(from.padding),
                   std::to_array(from.dilation)};
  reader.row_length = from.row_length;
  reader.channels = from.channels;
  reader.channel_inner = from.channel_inner;
}

}  // namespace

int comet_add_place(const char* module, const char* source, const char* op, const char* field,
                    const char* role) {
  return with_core([&](const Locked& core) {
    const auto known = comet::role_named(role);
    if (!known) throw std::invalid_argument(std::string("no such role: ") + role);
    return core.policy().add({module, source, op, field, *known});
  });
}

int comet_forget_place(uint32_t place) {
  return with_core([&](const Locked& core) { core.sampler().forget(place); });
}

int comet_save(comet_handle* handle, uint64_t storage_size, int32_t type, const char* type_name,
               const int64_t* shape, uint32_t dimensions) {
  return with_core([&](const Locked& core) {
    const auto saved = core.runtime().save(
        handle->tensor, {storage_size, comet::to_type(type), type_name, {shape, dimensions}});
    *handle = {saved.tensor, saved.reader};
  });
}

int comet_label(const comet_handle* handle, uint32_t place, const comet_reading* reading) {
  return with_core([&](const Locked& core) {
    comet::Reader reader{place, core.policy().place(place).role};
    reader.may_write = reader.role == comet::Role::opaque;
    if (reading != nullptr) add_reading(reader, *reading);
    core.runtime().label(to_handle(handle), reader);
  });
}

void comet_forget(const comet_handle* handle) {
  if (comet::Core* core = comet::running_core()) core->forget(to_handle(handle));
}

int comet_due(uint64_t* tensors) {
  return with_core([&](const Locked& core) {
    return core.runtime().due(std::span<uint64_t, COMET_MOST_DUE>(tensors, COMET_MOST_DUE));
  });
}

int comet_unsettled(uint64_t* tensors, uint64_t room) {
  return with_core([&](const Locked& core) {
    const auto all = core.runtime().unsettled();
    const auto count = std::min<std::size_t>(all.size(), room);
    std::copy_n(all.begin(), count, tensors);
    return count;
  });
}

int comet_idle(uint64_t tensor, const comet_buffer* buffer, int last_call) {
  return with_core([&](const Locked& core) {
    const comet::Verdict verdict = core.runtime().offer(tensor, comet::to_buffer(*buffer), last_call != 0);
    if (verdict == comet::Verdict::blocked) comet::set_obstacle(core.runtime().take_obstacle());
    if (verdict == comet::Verdict::release) {
      core.sampler().glance(core.runtime().records().at(tensor), comet::to_buffer(*buffer));
    }
    return verdict;
  });
}

int comet_has_budget() {
  return with_core([](const Locked& core) { return core.runtime().has_budget(); });
}

int comet_victim(uint64_t* tensor) {
  return with_core([&](const Locked& core) { *tensor = core.runtime().victim(); });
}

int comet_set_capacity(uint64_t bytes) {
  return with_core([&](const Locked& core) { core.runtime().set_capacity(bytes); });
}

int comet_restore(uint64_t tensor, const comet_buffer* target) {
  return with_core([&](const Locked& core) { core.runtime().restore(tensor, comet::to_buffer(*target)); });
}

int comet_note_read(const comet_handle* handle) {
  return with_core([&](const Locked& core) { core.runtime().note_read(to_handle(handle)); });
}

int comet_keep_restored(uint64_t tensor) {
  return with_core([&](const Locked& core) { core.runtime().keep_restored(tensor); });
}
