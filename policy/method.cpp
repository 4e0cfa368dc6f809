#include "policy/method.hpp"

#include <algorithm>

#include "policy/acgc.hpp"
#include "policy/auto.hpp"
#include "policy/comet.hpp"
#include "policy/fixed.hpp"
#include "policy/gist.hpp"

namespace comet {

Spec spec_for(const Treatment& use) {
  if (use.kind != Treatment::Kind::relative_bound && use.kind != Treatment::Kind::absolute_bound) return {};
  return {
      .encoding = Encoding::bounded,
      .bound_kind = use.kind == Treatment::Kind::relative_bound ? BoundKind::relative : BoundKind::absolute,
      .bound = static_cast<float>(use.bound)};
}

void predict_along_rows(Spec& spec, const Reader& reader) {
  spec.lorenzo = true;
  spec.row_length = static_cast<std::uint32_t>(std::min<std::uint64_t>(reader.row_length, UINT32_MAX));
}

Proposal cautious_proposal() {
  const Spec spec = spec_for({Treatment::Kind::relative_bound, cautious_bound});
  return {spec, spec};
}

std::unique_ptr<Strategy> make_strategy(const Settings& settings) {
  switch (settings.method) {
    case Method::automatic:
    case Method::observe:
      return std::make_unique<Auto>(settings.gradient_noise);
    case Method::fixed:
      return std::make_unique<Fixed>(settings.fixed);
    case Method::comet:
      return std::make_unique<Comet>(settings.comet);
    case Method::acgc:
      return std::make_unique<Acgc>(settings.acgc);
    case Method::gist:
      return std::make_unique<Gist>(settings.gist);
    case Method::lossless:
    case Method::off:
      break;
  }
  return std::make_unique<Fixed>(Treatment{Treatment::Kind::exact});
}

}  // namespace comet
