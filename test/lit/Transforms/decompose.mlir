// Each composite lasts until its own phase, and attention to the end.
// RUN: epl-opt %s --nn-decompose=before=differentiation | FileCheck %s --check-prefixes=ALL,EARLY,MIDDLE --implicit-check-not=nn.dropout
// RUN: epl-opt %s --nn-decompose=before=layouts | FileCheck %s --check-prefixes=ALL,MIDDLE,SUM --implicit-check-not='nn.{{dropout|detach|reduce mean}}'
// RUN: epl-opt %s --nn-decompose | FileCheck %s --check-prefixes=ALL,SUM --implicit-check-not='nn.{{gelu|softmax|log_softmax|norm|cross_entropy|argmax|random normal}}'

func.func @composites(%x: tensor<2x4xf32>, %labels: tensor<2xi64>, %key: tensor<i64>, %q: tensor<1x1x2x2xf32>) {
  // ALL: %[[KEY:.*]] = nn.key stream 7
  // ALL: %[[POSITIONS:.*]] = nn.iota [4, 1]
  // ALL: nn.random uniform %[[KEY]], %[[POSITIONS]]
  // ALL: nn.constant dense<4.000000e+00>
  // ALL: nn.select
  %0 = nn.dropout %x rate 0.75 stream 7 : tensor<2x4xf32>
  // EARLY: nn.detach
  // EARLY: nn.reduce mean
  // SUM: %[[TOTAL:.*]] = nn.reduce sum
  // SUM: %[[COUNT:.*]] = nn.constant dense<8.000000e+00>
  // SUM: nn.div %[[TOTAL]], %[[COUNT]]
  %1 = nn.detach %x : tensor<2x4xf32>
  %2 = nn.reduce mean %1 axes [0, 1] : tensor<2x4xf32> -> tensor<f32>
  // MIDDLE: nn.gelu
  // MIDDLE: nn.softmax
  // MIDDLE: nn.log_softmax
  // MIDDLE: nn.norm
  // MIDDLE: nn.cross_entropy
  // MIDDLE: nn.argmax
  // MIDDLE: nn.random normal
  %3 = nn.gelu %x : tensor<2x4xf32>
  %4 = nn.softmax %x axis 1 : tensor<2x4xf32>
  %5 = nn.log_softmax %x axis 1 : tensor<2x4xf32>
  %6:2 = nn.norm layer %x axis 1 epsilon 0.1 : tensor<2x4xf32> -> tensor<2x4xf32>, tensor<2xf32>
  %7:2 = nn.cross_entropy %x, %labels : tensor<2x4xf32>, tensor<2xi64> -> tensor<2xf32>
  %8 = nn.argmax %x axis 1 : tensor<2x4xf32> -> tensor<2xi64>
  %9 = nn.random normal %key, %labels : (tensor<i64>, tensor<2xi64>) -> tensor<2xf32>
  // ALL: nn.attention
  %10:2 = nn.attention %q, %q, %q scale 1.0 : (tensor<1x1x2x2xf32>, tensor<1x1x2x2xf32>, tensor<1x1x2x2xf32>) -> (tensor<1x1x2x2xf32>, tensor<1x1x2xf32>)
  return
}
