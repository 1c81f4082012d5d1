// What a layout costs or fails to save is said at its line.
// RUN: epl-opt %s --split-input-file --parallelize --verify-diagnostics -o /dev/null

epl.model version 1 config {split.device_count = 2} {
  epl.parameter @w : tensor<2x2xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<64x2xf32>
    %w = epl.read @w : tensor<2x2xf32>
    // expected-remark @+1 {{this 'tensor<2x2xf32>' weight stays replicated: no split among 2 devices saves more than it sends}}
    %h = nn.contract "bi,io->bo" %x, %w : (tensor<64x2xf32>, tensor<2x2xf32>) -> tensor<64x2xf32>
    %y = nn.scan %h axis 1 : tensor<64x2xf32>
    %z = nn.tanh %y : tensor<64x2xf32>
    %loss = nn.reduce mean %z axes [0, 1] : tensor<64x2xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 config {devices = 2} {
  epl.parameter @w : tensor<512x512xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<512x512xf32>
    %w = epl.read @w : tensor<512x512xf32>
    // expected-remark @+1 {{nn.scan needs all of a divided tensor, so each step gathers its 1048576 bytes}}
    %sums = nn.scan %x axis 0 : tensor<512x512xf32>
    %y = nn.mul %sums, %w : tensor<512x512xf32>
    %z = nn.tanh %y : tensor<512x512xf32>
    %loss = nn.reduce mean %z axes [0, 1] : tensor<512x512xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
