#include "runtime/records/record.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace comet {
namespace {

/// The end, if there is no such reader.
auto find_save(auto& saves, ReaderId reader) {
  const auto found = std::ranges::lower_bound(saves, reader, {}, &Record::Save::reader);
  return found != saves.end() && found->reader == reader ? found : saves.end();
}

}  // namespace

Record::Record(TensorId tensor, const View& view, ReaderId first_reader)
    : id(tensor),
      size(view.storage_size),
      type(view.type),
      type_name(view.type_name),
      shape(view.shape.begin(), view.shape.end()),
      saves_{{.reader = first_reader}},
      newest_reader_(first_reader) {}

void Record::add_reader(ReaderId reader, const View& view) {
  saves_.push_back({.reader = reader, .restoration_read = restorations_});
  newest_reader_ = reader;
  ++unlabelled_;
  mixed_types |= type_name != view.type_name;
}

std::size_t Record::index_of(ReaderId reader) const {
  const auto save = find_save(saves_, reader);
  if (save == saves_.end()) throw std::out_of_range("no such reader of a saved tensor");
  return static_cast<std::size_t>(save - saves_.begin());
}

void Record::label(ReaderId reader, const Reader& label) {
  Save& save = saves_[index_of(reader)];
  if (!save.label) --unlabelled_;
  save.label = label;
}

void Record::remove_reader(ReaderId reader) noexcept {
  const auto save = find_save(saves_, reader);
  if (save == saves_.end()) return;
  if (!save->label) --unlabelled_;
  auto* restored = std::get_if<state::Restored>(&state_);
  if (restored != nullptr && save->restoration_read < restorations_) --restored->unserved_readers;
  saves_.erase(save);
}

bool Record::has_reader(ReaderId reader) const { return find_save(saves_, reader) != saves_.end(); }

const Reader* Record::label_of(ReaderId reader) const {
  const auto save = find_save(saves_, reader);
  if (save == saves_.end()) return nullptr;
  const std::optional<Reader>& label = save->label;
  return label ? &*label : nullptr;
}

PlaceId Record::first_place() const {
  const Reader* label = saves_.empty() ? nullptr : label_of(saves_.front().reader);
  return label != nullptr ? label->place : nowhere;
}

Need Record::need(ReaderId reader, Asker asker) const {
  const Save& save = saves_[index_of(reader)];
  if (asker == Asker::script && save.reader <= last_masked_reader_) return Need::values_dropped;
  if (is_released()) return Need::restore;
  return is<state::Restored>() ? Need::use_restored : Need::use_original;
}

void Record::note_read(ReaderId reader) {
  const bool is_first_read =
      std::exchange(saves_[index_of(reader)].restoration_read, restorations_) < restorations_;
  auto* restored = std::get_if<state::Restored>(&state_);
  if (restored != nullptr && is_first_read) --restored->unserved_readers;
}

const Stored* Record::stored() const {
  if (const auto* stored = as<state::Stored>()) return stored->copy.get();
  if (const auto* restored = as<state::Restored>()) return restored->copy.get();
  return nullptr;
}

std::optional<Reason> Record::reason() const {
  const auto* kept = as<state::Kept>();
  return kept != nullptr ? std::optional(kept->reason) : std::nullopt;
}

bool Record::drops_values() const {
  return choice.spec.encoding == Encoding::mask && is_float(choice.spec.type);
}

std::size_t Record::held() const {
  if (const auto* kept = as<state::Kept>(); kept != nullptr && kept->is_away) return 0;
  const Stored* copy = stored();
  const std::size_t away = move_ ? move_->bytes_away() : 0;
  const std::size_t for_recipe = recipe_bytes_ + (signs && !is<state::Kept>() ? signs->footprint() : 0);
  return (copy != nullptr ? copy->footprint() - away : for_recipe) + (is_released() ? 0 : size);
}

template <class... States>
void Record::require(const char* event) const {
  if (!(is<States>() || ...))
    throw std::logic_error(std::string("a saved tensor is in no state to ") + event);
}

void Record::begin_encoding(const Buffer& source, std::unique_ptr<Pending> pending) {
  require<state::InUse>("begin a store");
  state_ = state::Encoding{source, std::move(pending)};
}

std::unique_ptr<Pending> Record::end_encoding() {
  require<state::Encoding>("end a store");
  auto pending = std::move(std::get<state::Encoding>(state_).pending);
  state_ = state::InUse{};
  return pending;
}

void Record::store(std::unique_ptr<Stored> copy) {
  require<state::InUse>("be stored");
  state_ = state::Stored{std::move(copy)};
  // A later reader saves what was restored, so for that one nothing is lost.
  if (drops_values() && last_masked_reader_ == 0) last_masked_reader_ = newest_reader_;
}

void Record::derive(std::size_t own_bytes) {
  require<state::InUse>("be computed again");
  state_ = state::Derived{};
  recipe_bytes_ = own_bytes;
}

void Record::keep(state::Kept why) {
  require<state::InUse, state::Kept, state::Restored>("be kept as it is");
  move_.reset();
  state_ = why;
}

void Record::note_restored() {
  require<state::Stored, state::Derived, state::Restored>("be restored");
  std::unique_ptr<Stored> copy;
  if (auto* stored = std::get_if<state::Stored>(&state_)) copy = std::move(stored->copy);
  if (auto* restored = std::get_if<state::Restored>(&state_)) copy = std::move(restored->copy);
  ++restorations_;
  // A reader of its shape does not come for the values.
  std::size_t unserved = saves_.size();
  for (Save& save : saves_) {
    if (!save.label || save.label->role != Role::shape) continue;
    save.restoration_read = restorations_;
    --unserved;
  }
  state_ = state::Restored{std::move(copy), unserved};
}

void Record::drop_restored() {
  require<state::Restored>("drop a restored copy");
  if (auto copy = std::move(std::get<state::Restored>(state_).copy)) {
    state_ = state::Stored{std::move(copy)};
  } else {
    state_ = state::Derived{};
  }
}

void Record::reconsider() {
  require<state::InUse, state::Kept, state::Restored>("have its encoding chosen again");
  move_.reset();
  state_ = state::InUse{};
}

void Record::begin_move(Device& device, Tiers& tiers) {
  if (stored() == nullptr || move_) throw std::logic_error("a saved tensor is in no state to move");
  auto* stored = std::get_if<state::Stored>(&state_);
  move_ = Move::begin(*(stored != nullptr ? stored->copy : std::get<state::Restored>(state_).copy), device,
                      home, tiers);
}

}  // namespace comet
