// Micro-batches cannot see each other's activations.
// RUN: epl-opt %s --split-input-file --parallelize=pipeline.num_micro_batch=2 --verify-diagnostics -o /dev/null

// The mean of batch norm.
epl.model version 1 {
  epl.parameter @w : tensor<6x6xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    %w = epl.read @w : tensor<6x6xf32>
    %h = nn.contract "bi,io->bo" %x, %w : (tensor<4x6xf32>, tensor<6x6xf32>) -> tensor<4x6xf32>
    // expected-error @+3 {{nn.reduce needs the whole batch, but pipeline.num_micro_batch=2 divides it}}
    // expected-note @+2 {{set pipeline.num_micro_batch=1, or use operations that treat each example alone}}
    // expected-note @+1 {{or set batch_statistics=local}}
    %mean = nn.reduce mean %h axes [0] : tensor<4x6xf32> -> tensor<6xf32>
    %means = nn.broadcast %mean dims [1] : tensor<6xf32> -> tensor<4x6xf32>
    %y = nn.sub %h, %means : tensor<4x6xf32>
    %z = nn.tanh %y : tensor<4x6xf32>
    %loss = nn.reduce mean %z axes [0, 1] : tensor<4x6xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.parameter @w : tensor<6x6xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    %w = epl.read @w : tensor<6x6xf32>
    %h = nn.contract "bi,io->bo" %x, %w : (tensor<4x6xf32>, tensor<6x6xf32>) -> tensor<4x6xf32>
    // expected-error @+2 {{nn.scan needs the whole batch, but pipeline.num_micro_batch=2 divides it}}
    // expected-note @+1 {{set pipeline.num_micro_batch=1, or use operations that treat each example alone}}
    %y = nn.scan %h axis 0 : tensor<4x6xf32>
    %z = nn.tanh %y : tensor<4x6xf32>
    %loss = nn.reduce mean %z axes [0, 1] : tensor<4x6xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// Every row meets every other, as in a contrastive loss.
epl.model version 1 {
  epl.parameter @w : tensor<6x6xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    %w = epl.read @w : tensor<6x6xf32>
    %h = nn.contract "bi,io->bo" %x, %w : (tensor<4x6xf32>, tensor<6x6xf32>) -> tensor<4x6xf32>
    // expected-error @+2 {{nn.contract needs the whole batch, but pipeline.num_micro_batch=2 divides it}}
    // expected-note @+1 {{set pipeline.num_micro_batch=1, or use operations that treat each example alone}}
    %y = nn.contract "ai,bi->ab" %h, %h : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x4xf32>
    %z = nn.tanh %y : tensor<4x4xf32>
    %loss = nn.reduce mean %z axes [0, 1] : tensor<4x4xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
