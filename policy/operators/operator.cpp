#include "policy/operators/operator.hpp"

#include <algorithm>

namespace comet {
namespace {

/// Removes the first name from a list, and returns it.
std::string_view take_first(std::string_view& names) {
  const std::string_view first = names.substr(0, names.find(' '));
  names.remove_prefix(std::min(first.size() + 1, names.size()));
  return first;
}

bool is_listed(std::string_view names, std::string_view name) {
  while (!names.empty()) {
    const std::string_view listed = take_first(names);
    if (listed.ends_with('*') ? name.starts_with(listed.substr(0, listed.size() - 1)) : name == listed) {
      return true;
    }
  }
  return false;
}

}  // namespace

Role Operator::role_of(std::string_view field) const {
  for (const SavedFields& fields : saved) {
    if (is_listed(fields.names, field)) return fields.role;
  }
  return saved.size() == 0 ? Role::opaque : Role::delicate;
}

std::string_view Operator::names_in(Vocabulary vocabulary) const {
  return vocabulary == Vocabulary::autograd ? autograd : vocabulary == Vocabulary::fx ? fx : cudnn;
}

const Operator& unlisted_operator() {
  static const Operator unlisted{.traits = trait::writes_saved};
  return unlisted;
}

const Operator& find_operator(Vocabulary vocabulary, std::string_view name) {
  for (const Operator& row : operators()) {
    if (is_listed(row.names_in(vocabulary), name)) return row;
  }
  return unlisted_operator();
}

std::vector<std::string_view> split_names(std::string_view names) {
  std::vector<std::string_view> each;
  while (!names.empty()) each.push_back(take_first(names));
  return each;
}

}  // namespace comet
