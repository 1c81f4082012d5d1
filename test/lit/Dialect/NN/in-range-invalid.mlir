// Checks of indices.
// RUN: epl-opt %s --split-input-file --verify-diagnostics -o /dev/null

func.func @f(%x: tensor<2xi64>) {
  // expected-error @+1 {{whose value is positive}}
  %0 = nn.in_range "label" %x below 0 : tensor<2xi64>
  return
}

// -----

func.func @f(%x: tensor<2xf32>) {
  // expected-error @+1 {{operand #0 must be}}
  %0 = nn.in_range "label" %x below 3 : tensor<2xf32>
  return
}
