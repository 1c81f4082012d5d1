// RUN: epl-opt %s --split-input-file --verify-diagnostics --epl-configure

func.func @narrow_to_narrow(%x: tensor<2xf16>) {
  // expected-error @+1 {{converts 16-bit floats to and from f32 only}}
  %0 = nn.cast %x : tensor<2xf16> -> tensor<2xbf16>
  return
}

// -----

func.func @mixed_product(%x: tensor<2xf16>, %y: tensor<2xf32>) {
  // expected-error @+1 {{needs operands of one element type, and results of that type or f32}}
  %0 = nn.contract "i,i->" %x, %y : (tensor<2xf16>, tensor<2xf32>) -> tensor<f32>
  return
}

// -----

epl.model version 1 form local mesh <data = 2> {
  // expected-error @+1 {{is not one of 2 runs of the shape [3, 3]}}
  epl.parameter @w : tensor<4xf32> spread [3, 3]
}

// -----

epl.model version 1 form local mesh <data = 2> {
  epl.parameter @w : tensor<4xf32>
  epl.function train {
    %0 = nn.constant dense<1.0> : tensor<f32>
    // expected-error @+1 {{is not one replica's run of @w}}
    %1 = epl.gradient run @w, %0 : tensor<f32>
    epl.output "loss" %0 : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.function train {
    %0 = nn.constant dense<1.0> : tensor<f32>
    // expected-error @+1 {{a model is written in f32; amp.level=O1 then brings in 16-bit floats}}
    %1 = nn.cast %0 : tensor<f32> -> tensor<f16>
    epl.output "loss" %0 : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.function train {
    %0 = nn.constant dense<1.0> : tensor<f32>
    // expected-error @+1 {{only compilation makes such an epl.to_host}}
    %1 = epl.to_host %0 : tensor<f32>
    epl.output "loss" %0 : tensor<f32>
  }
}

// -----

exec.program mesh <data = 1> widths [1] batch 1 learning_rates [] {
  exec.function train {
    %0 = exec.buffer : memref<4xf32>
    %1 = exec.buffer : memref<4xf32>
    // expected-error @+1 {{needs as many bytes on the host as on the device}}
    %2 = exec.copy %0 into %1 : memref<4xf32>, memref<4xf32>
    exec.wait %2
  }
}

// -----

exec.program mesh <data = 1> widths [1] batch 1 learning_rates [] {
  func.func @kernel(%a: memref<4xf32>, %b: memref<4xf32>, %task: index) {
    return
  }
  exec.function train {
    %0 = exec.buffer : memref<4xf32>
    %1 = exec.buffer : memref<4xf32, "host">
    // expected-error @+1 {{mixes the device's memory with the host's}}
    exec.launch @kernel tasks 1(%0, %1) : memref<4xf32>, memref<4xf32, "host">
  }
}
