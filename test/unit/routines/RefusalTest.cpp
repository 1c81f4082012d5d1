// Calls that break the contract are refused with the rule that they break.

#include "Harness.h"

#include <gmock/gmock.h>

namespace epl::runtime::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

json with(json attributes, const json &changes) {
  attributes.update(changes);
  return attributes;
}

TEST(Refusal, AnyRoutine) {
  View square{0, {2, 2}, {2, 1}};
  EXPECT_EQ(refusal("fft", {}, {}, {}), "there is no routine 'fft'");
  EXPECT_EQ(refusal("matmul", {square}, {square}, {}),
            "routine 'matmul': expected 2 inputs and 1 outputs, got 1 and 1");
  EXPECT_THAT(refusal("matmul", {square, {0, {2, 2}, {1}}}, {square}, {}),
              HasSubstr("one stride"));
  EXPECT_THAT(refusal("matmul", {square, square}, {{0, {2, 0}, {1, 1}}}, {}),
              HasSubstr("must be positive"));
}

TEST(Refusal, Matmul) {
  View square{0, {2, 2}, {2, 1}};
  auto withRight = [&](const View &right) {
    return refusal("matmul", {square, right}, {square}, {});
  };
  EXPECT_THAT(withRight({0, {2}, {1}}), HasSubstr("one rank"));
  EXPECT_THAT(withRight({0, {3, 2}, {2, 1}}), HasSubstr("do not agree"));
  EXPECT_THAT(withRight({0, {2, 2}, {4, 2}}), HasSubstr("unit stride"));
  EXPECT_THAT(withRight({0, {2, 2}, {0, 1}}), HasSubstr("do not overlap"));
}

TEST(Refusal, Windows) {
  View image{0, {1, 2, 4}, {8, 1, 2}};
  json valid = {{"kind", "max"},    {"window", {1}}, {"strides", {1}},
                {"dilations", {1}}, {"low", {0}},    {"high", {0}},
                {"groups", 1}};
  auto poolWith = [&](const json &changes) {
    return refusal("pool", {image}, {image}, with(valid, changes));
  };
  EXPECT_THAT(poolWith({{"kind", "mean"}}), HasSubstr("max or sum"));
  EXPECT_THAT(poolWith({{"window", {1, 1}}}), HasSubstr("spatial dimensions"));
  EXPECT_THAT(poolWith({{"window", {2}}}), HasSubstr("output size"));
  EXPECT_THAT(poolWith({{"low", {-1}}}), HasSubstr("not negative"));
  EXPECT_THAT(refusal("pool", {image}, {image}, json::object()),
              HasSubstr("'window' not found"));

  auto poolInto = [&](const View &output) {
    return refusal("pool", {image}, {output}, valid);
  };
  View narrow{0, {1, 1, 4}, {4, 1, 1}};
  EXPECT_THAT(poolInto({0, {1, 2, 4}, {8, 4, 1}}), HasSubstr("channels-last"));
  EXPECT_THAT(poolInto({0, {2, 2, 4}, {8, 1, 2}}), HasSubstr("batch sizes"));
  EXPECT_THAT(poolInto(narrow), HasSubstr("channel counts"));
  EXPECT_THAT(refusal("pool_grad", {image, image}, {narrow}, valid),
              HasSubstr("shape of the image"));

  auto convolveWith = [&](const View &filter) {
    return refusal("conv", {image, filter}, {image}, valid);
  };
  EXPECT_THAT(convolveWith({0, {2, 2}, {2, 1}}),
              HasSubstr("spatial dimension"));
  EXPECT_THAT(convolveWith({0, {2, 1, 1}, {1, 1, 1}}), HasSubstr("groups"));
}

TEST(Refusal, Attention) {
  View x{0, {1, 1, 2, 2}, {4, 4, 2, 1}};
  View lse{0, {1, 1, 2}, {2, 2, 1}};
  json valid = {
      {"scale", 1}, {"causal", false}, {"dropout", 0}, {"has_bias", false}};
  auto withQuery = [&](const View &q) {
    return refusal("attention", {q, x, x}, {x, lse}, valid);
  };
  EXPECT_THAT(withQuery(lse), HasSubstr("four dimensions"));
  EXPECT_THAT(withQuery({0, {1, 1, 2, 3}, {6, 6, 3, 1}}),
              HasSubstr("do not agree"));
  EXPECT_THAT(withQuery({0, x.shape, {4, 4, 1, 2}}), HasSubstr("unit stride"));
  EXPECT_THAT(refusal("attention", {x, x, x, View{}, lse}, {x, lse},
                      with(valid, {{"dropout", 0.5}})),
              HasSubstr("positions must be [B, H]"));
}

} // namespace
} // namespace epl::runtime::test
