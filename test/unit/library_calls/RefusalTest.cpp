// Calls that break the contract are refused with the rule that they break.

#include "Harness.h"

#include <gmock/gmock.h>

namespace epl::runtime::test {
namespace {

using nlohmann::json;

void expectMention(const std::string &message, const char *rule) {
  EXPECT_THAT(message, testing::HasSubstr(rule));
}

json with(json attributes, const json &changes) {
  attributes.update(changes);
  return attributes;
}

TEST(Refusal, AnyLibraryCall) {
  View square{0, {2, 2}, {2, 1}};
  EXPECT_EQ(refusal("fft", {}, {}, {}), "there is no routine 'fft'");
  EXPECT_EQ(refusal("matmul", {square}, {square}, {}),
            "routine 'matmul': expected 2 inputs and 1 outputs, got 1 and 1");
  expectMention(refusal("matmul", {square, {0, {2, 2}, {1}}}, {square}, {}),
                "one stride");
  expectMention(refusal("matmul", {square, square}, {{0, {2, 0}, {1, 1}}}, {}),
                "must be positive");
}

TEST(Refusal, Matmul) {
  View square{0, {2, 2}, {2, 1}};
  auto withRight = [&](const View &right) {
    return refusal("matmul", {square, right}, {square}, {});
  };
  expectMention(withRight({0, {2}, {1}}), "one rank");
  expectMention(withRight({0, {3, 2}, {2, 1}}), "do not agree");
  expectMention(withRight({0, {2, 2}, {4, 2}}), "unit stride");
  expectMention(withRight({0, {2, 2}, {0, 1}}), "do not overlap");
}

TEST(Refusal, Windows) {
  View image{0, {1, 2, 4}, {8, 1, 2}};
  json valid = {{"kind", "max"},    {"window", {1}}, {"strides", {1}},
                {"dilations", {1}}, {"low", {0}},    {"high", {0}},
                {"groups", 1}};
  auto poolWith = [&](const json &changes) {
    return refusal("pool", {image}, {image}, with(valid, changes));
  };
  expectMention(poolWith({{"kind", "mean"}}), "max or sum");
  expectMention(poolWith({{"window", {1, 1}}}), "spatial dimensions");
  expectMention(poolWith({{"window", {2}}}), "output size");
  expectMention(poolWith({{"low", {-1}}}), "not negative");
  expectMention(refusal("pool", {image}, {image}, json::object()),
                "'window' not found");

  auto poolInto = [&](const View &output) {
    return refusal("pool", {image}, {output}, valid);
  };
  View narrow{0, {1, 1, 4}, {4, 1, 1}};
  expectMention(poolInto({0, {1, 2, 4}, {8, 4, 1}}), "channels-last");
  expectMention(poolInto({0, {2, 2, 4}, {8, 1, 2}}), "batch sizes");
  expectMention(poolInto(narrow), "channel counts");
  expectMention(refusal("pool_grad", {image, image}, {narrow}, valid),
                "shape of the image");

  auto convolveWith = [&](const View &filter) {
    return refusal("conv", {image, filter}, {image}, valid);
  };
  expectMention(convolveWith({0, {2, 2}, {2, 1}}), "spatial dimension");
  expectMention(convolveWith({0, {2, 1, 1}, {1, 1, 1}}), "groups");
}

TEST(Refusal, Attention) {
  View x{0, {1, 1, 2, 2}, {4, 4, 2, 1}};
  View lse{0, {1, 1, 2}, {2, 2, 1}};
  json valid = {
      {"scale", 1}, {"causal", false}, {"dropout", 0}, {"has_bias", false}};
  auto withQuery = [&](const View &q) {
    return refusal("attention", {q, x, x}, {x, lse}, valid);
  };
  expectMention(withQuery(lse), "four dimensions");
  expectMention(withQuery({0, {1, 1, 2, 3}, {6, 6, 3, 1}}), "do not agree");
  expectMention(withQuery({0, x.shape, {4, 4, 1, 2}}), "unit stride");
  expectMention(refusal("attention", {x, x, x, View{}, lse}, {x, lse},
                        with(valid, {{"dropout", 0.5}})),
                "positions must be [B, H]");
  expectMention(refusal("attention", {x, x, x, lse, lse}, {x, lse},
                        with(valid, {{"has_segments", true}})),
                "segments must be i64");
  View twoHeads{0, {1, 2, 2, 2}, {8, 4, 2, 1}};
  expectMention(refusal("attention", {x, twoHeads, twoHeads}, {x, lse}, valid),
                "must divide those of q");
}

} // namespace
} // namespace epl::runtime::test
