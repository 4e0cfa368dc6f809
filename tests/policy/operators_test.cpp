// The table of operators holds together.
#include <gtest/gtest.h>

#include "policy/operators/operator.hpp"

namespace comet::test {
namespace {

TEST(Operators, EveryNameLeadsToItsOwnRow) {
  for (const Operator& row : operators()) {
    std::size_t names = 0;
    for (const Vocabulary vocabulary : {Vocabulary::autograd, Vocabulary::fx, Vocabulary::cudnn}) {
      for (const std::string_view name : split_names(row.names_in(vocabulary))) {
        EXPECT_FALSE(name.empty()) << row.autograd;
        EXPECT_EQ(&find_operator(vocabulary, name), &row) << name << " is in two rows";
        ++names;
      }
    }
    EXPECT_GT(names, 0);
  }
}

TEST(Operators, NoFieldHasTwoRoles) {
  for (const Operator& row : operators()) {
    for (const SavedFields& fields : row.saved) {
      for (const std::string_view name : split_names(fields.names)) {
        EXPECT_EQ(row.role_of(name), fields.role) << row.autograd << " " << name;
      }
    }
  }
}

TEST(Operators, ARowHasTheColumnsThatItsOthersNeed) {
  for (const Operator& row : operators()) {
    EXPECT_TRUE(!row.is(trait::power) || row.settings == "exponent") << row.autograd;
    EXPECT_TRUE(row.computed_again.empty() || (!row.fx.empty() && row.computed_again.starts_with("result")))
        << row.autograd;
  }
}

TEST(Operators, AFieldThatItsRowDoesNotNameStaysExact) {
  const Operator& norm = find_operator(Vocabulary::autograd, "NativeLayerNorm");
  EXPECT_EQ(norm.role_of("input"), Role::layer_norm);
  EXPECT_EQ(norm.role_of("result2"), Role::delicate);
  EXPECT_EQ(find_operator(Vocabulary::autograd, "LinalgSvd").role_of("U"), Role::delicate);
}

TEST(Operators, OneWithNoRowIsOpaqueAndMayWrite) {
  const Operator& unlisted = find_operator(Vocabulary::autograd, "Rel");
  EXPECT_EQ(&unlisted, &unlisted_operator());
  EXPECT_EQ(unlisted.role_of("self"), Role::opaque);
  EXPECT_TRUE(unlisted.is(trait::writes_saved));
}

TEST(Operators, EagerAndCompiledCodeShareTheirPoles) {
  for (const auto& [autograd, fx] : {std::pair{"Log1P", "log1p"}, {"Div", "div"}, {"Atanh", "atanh"}}) {
    const Operator& row = find_operator(Vocabulary::autograd, autograd);
    EXPECT_TRUE(row.pole.has_value()) << autograd;
    EXPECT_EQ(&find_operator(Vocabulary::fx, fx), &row);
  }
}

}  // namespace
}  // namespace comet::test
