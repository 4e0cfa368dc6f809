#include "interposer/torch/hooks/workspace.hpp"

#include <string_view>
#include <tuple>
#include <vector>

#include "interposer/torch/hooks/saved.hpp"
#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/hooks/unpack.hpp"

namespace comet::pytorch {
namespace {

/// `parts` holds the workspace, as floats, and the function that computes it again.
Object read_workspace(const Object& parts) {
  const Saved& floats = Saved::Class::get(parts[0]);
  const Unseen unseen;
  {
    const std::lock_guard guard(tap().lock);
    if (Core::Locked(tap().core).runtime().need(floats.save.handle, Asker::script) != Need::values_dropped) {
      if (!floats.storage->memory()) floats.storage->restore();
      return floats.tensor.call("view"_name, internals().torch.attr("uint8"_name));
    }
  }
  return parts[1]();
}

}  // namespace

void drop_workspace(const Reached& reached) {
  const Operator& op = *reached.node_class->op;
  if (!is_lossy(tap().core.settings().method))
    return;  // An operator that runs again may sum in another order.
  Saved* workspace = nullptr;
  std::vector<std::tuple<std::string_view, Object>> fields;
  for (const auto& [field, packed] : contents_of(reached.node, *reached.node_class)) {
    Saved* saved = Saved::Class::find(packed);
    if (saved == nullptr || saved->replacement || !internals().is_plain(saved->tensor)) return;
    if (field == op.computed_again) workspace = saved;
    fields.emplace_back(field, packed);
  }
  if (workspace == nullptr || !workspace->storage || workspace->save.site == nullptr ||
      workspace->layout.type->name != "uint8" || !workspace->storage->memory() ||
      workspace->storage->size() % sizeof(float) != 0) {
    return;
  }
  const Object recipe = tap().helpers.call("recipe_for"_name, split_names(op.fx).at(0), op.computed_again,
                                           reached.node, fields);
  if (recipe.is_none()) return;

  // The core drops the values that no reader needs, but only those of a floating-point type.
  const Object alias = workspace->tensor.call("view"_name, internals().torch.attr("float32"_name));
  const Object packed = Saved::Class::create(alias.call("detach"_name), std::nullopt);
  CallSite& site = *workspace->save.site;
  workspace->replace_with(
      python::bind_first<&read_workspace>("read_workspace", python::make_tuple(packed, recipe)));
  Saved& floats = Saved::Class::get(packed);
  const auto storage = Storage::of(floats.tensor.call("untyped_storage"_name));
  floats.save.site = &site;
  storage->add(floats, storage->size());
  tap().sites.label(floats.save.handle, site, site.field(reached.node_class->name, op.computed_again),
                    {.role = Role::shape});
}

}  // namespace comet::pytorch
