#include "profiler/reading/layers.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <string>
#include <tuple>
#include <utility>

#include "profiler/thinning.hpp"

namespace comet {
namespace {

using Group = std::vector<const PlaceEvent*>;
using Path = std::vector<std::string>;

Path split(const std::string& module) {
  Path path(1);
  for (const char c : module) {
    if (c == '.') {
      path.emplace_back();
    } else {
      path.back() += c;
    }
  }
  return path;
}

bool is_index(const std::string& name) {
  return !name.empty() && name.find_first_not_of("0123456789") == std::string::npos;
}

/// What stands for an index: `*` matches dots too, and the other form only an index of the same length.
enum class Wildcard : std::uint8_t { star, digits };

std::string pattern_for(const std::string& index, Wildcard wildcard) {
  if (wildcard == Wildcard::star) return "*";
  std::string pattern;
  for (std::size_t digit = 0; digit < index.size(); ++digit) pattern += "[0-9]";
  return pattern;
}

/// Places with one reader, whose modules differ in their indices alone.
std::vector<Group> group_alike(const Group& places, Wildcard wildcard) {
  std::map<std::tuple<Path, std::string, std::string>, Group> groups;
  for (const PlaceEvent* place : places) {
    Path path = split(place->module);
    for (std::string& name : path) name = is_index(name) ? "." + pattern_for(name, wildcard) : name;
    groups[{path, place->op, place->field}].push_back(place);
  }
  std::vector<Group> found;
  found.reserve(groups.size());
  for (auto& [key, group] : groups) found.push_back(std::move(group));
  return found;
}

/// An index that all of them have stays.
std::string common_pattern(const Group& group, Wildcard wildcard) {
  const Path first = split(group.front()->module);
  Path common = first;
  for (const PlaceEvent* place : group) {
    const Path path = split(place->module);
    for (std::size_t at = 0; at < path.size(); ++at) {
      if (path[at] != first[at]) common[at] = pattern_for(first[at], wildcard);
    }
  }
  std::string pattern = common.front();
  for (std::size_t at = 1; at < common.size(); ++at) pattern += "." + common[at];
  return pattern;
}

/// The members of one `Sequential` are different layers, unless they save tensors of one shape.
bool are_repeats(const Group& group, const std::string& pattern) {
  if (pattern == group.front()->module) return false;
  const std::size_t first_wildcard = pattern.find_first_of("*[");
  const auto has_same_shape = [&](const PlaceEvent* place) { return place->shape == group.front()->shape; };
  return pattern.find('.', first_wildcard) != std::string::npos || std::ranges::all_of(group, has_same_shape);
}

bool matches_exactly(const std::string& pattern, const Group& group, const DetailEvent& detail) {
  const auto matches = [&](const PlaceEvent& place) {
    return place.op == group.front()->op && place.field == group.front()->field &&
           fnmatch(pattern.c_str(), place.module.c_str(), 0) == 0;
  };
  return std::ranges::all_of(group, [&](const PlaceEvent* place) { return matches(*place); }) &&
         std::cmp_equal(std::ranges::count_if(detail.places, matches), group.size());
}

LayerRow joined(const Group& group, const std::string& pattern) {
  const PlaceEvent* largest = std::ranges::max(group, {}, &PlaceEvent::stored_bytes);
  LayerRow row{*largest, group.size()};
  row.module = pattern;
  for (const PlaceEvent* place : group) {
    if (place == largest) continue;
    add_to(row, *place);
    row.largest_error = std::max(row.largest_error, place->largest_error);
    if (!row.reason) row.reason = place->reason;
  }
  return row;
}

/// Returns the places that it could not join.
Group join_repeats(const Group& places, Wildcard wildcard, const DetailEvent& detail,
                   std::vector<LayerRow>& rows) {
  Group left;
  for (const Group& group : group_alike(places, wildcard)) {
    const std::string pattern = common_pattern(group, wildcard);
    if (are_repeats(group, pattern) && matches_exactly(pattern, group, detail)) {
      rows.push_back(joined(group, pattern));
    } else {
      left.insert(left.end(), group.begin(), group.end());
    }
  }
  return left;
}

}  // namespace

std::string block_of(const std::string& module) {
  std::string block;
  for (const std::string& name : split(module)) {
    block += name;
    if (is_index(name)) return block;
    block += '.';
  }
  return "";
}

std::vector<LayerRow> layer_rows(const DetailEvent& detail, bool joins_repeats) {
  Group single;
  for (const PlaceEvent& place : detail.places) single.push_back(&place);
  std::vector<LayerRow> rows;
  if (joins_repeats) {
    for (const Wildcard wildcard : {Wildcard::star, Wildcard::digits})
      single = join_repeats(single, wildcard, detail, rows);
  }
  for (const PlaceEvent* place : single) rows.push_back({*place});
  std::ranges::stable_sort(rows, [](const LayerRow& a, const LayerRow& b) {
    return std::tie(b.stored_bytes, a.id) < std::tie(a.stored_bytes, b.id);
  });
  return rows;
}

}  // namespace comet
