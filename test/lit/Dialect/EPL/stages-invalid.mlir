// Stages, shards of weights and messages.
// RUN: epl-opt %s --split-input-file --verify-diagnostics -o /dev/null

// expected-error @+1 {{needs for each stage a flag in 'splits' and a positive width, of which the largest is the mesh's split axis}}
epl.model version 1 mesh <split = 2> widths [2] {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{needs for each stage a flag in 'splits' and a positive width, of which the largest is the mesh's split axis}}
epl.model version 1 mesh <split = 2> splits [true] {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{needs for each stage a flag in 'splits' and a positive width, of which the largest is the mesh's split axis}}
epl.model version 1 mesh <split = 2> widths [2, 1] splits [true] {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{needs for each stage a flag in 'splits' and a positive width, of which the largest is the mesh's split axis}}
epl.model version 1 mesh <split = 2> widths [2, 0] splits [true, true] {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{needs for each stage a flag in 'splits' and a positive width, of which the largest is the mesh's split axis}}
epl.model version 1 mesh <split = 2> widths [1, 3] splits [true, true] {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  // expected-error @+1 {{is in stage 2 of a model with 2}}
  epl.parameter @w : tensor<4xf32> stage 2
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
  // expected-error @+1 {{is in stage -1 of a model with 2}}
  epl.function train stage -1 {
  }
}

// -----

epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
  epl.function train stage 1 {
  }
  // expected-error @+1 {{is the model's second 'train'}}
  epl.function train stage 1 {
  }
}

// -----

epl.model version 1 form local mesh <data = 1, split = 2> widths [2] splits [true] {
  // expected-error @+1 {{is not one of 2 parts of the shard [dim, groups, size] = [0, 1]}}
  epl.parameter @w : tensor<3xf32> shard [0, 1]
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1, split = 2> widths [2] splits [true] {
  // expected-error @+1 {{is not one of 2 parts of the shard [dim, groups, size] = [1, 1, 6]}}
  epl.parameter @w : tensor<3xf32> shard [1, 1, 6]
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1, split = 2> widths [2] splits [true] {
  // expected-error @+1 {{is not one of 2 parts of the shard [dim, groups, size] = [0, 0, 6]}}
  epl.parameter @w : tensor<3xf32> shard [0, 0, 6]
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1, split = 2> widths [2] splits [true] {
  // expected-error @+1 {{is not one of 2 parts of the shard [dim, groups, size] = [0, 1, 7]}}
  epl.parameter @w : tensor<3xf32> shard [0, 1, 7]
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1, split = 2> widths [2] splits [true] {
  // expected-error @+1 {{is not one of 2 parts of the shard [dim, groups, size] = [0, 2, 6]}}
  epl.parameter @w : tensor<3xf32> shard [0, 2, 6]
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    // expected-error @+1 {{needs another of the model's 2 stages}}
    epl.send %x to 0 tag 0 : tensor<4x6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    // expected-error @+1 {{needs another of the model's 2 stages}}
    epl.send %x to 2 tag 0 : tensor<4x6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    // expected-error @+1 {{needs another of the model's 2 stages}}
    %0 = epl.receive from -1 tag 0 : tensor<f32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    // expected-error @+1 {{has the unknown attribute 'epl.place'}}
    %0 = nn.neg %x {epl.place = 1} : tensor<4x6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  epl.function train {
    %x = epl.input "x" : tensor<4xi1>
    // expected-error @+1 {{operand #0 must be}}
    %0 = epl.accumulate sum %x : tensor<4xi1>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    // expected-error @+1 {{takes shards of 'tensor<4x6xf32>', but gives shards of 'tensor<24xf32>'}}
    %0 = "epl.transfer"(%x) : (tensor<4x6xf32>) -> tensor<24xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{expects parent op 'epl.function'}}
epl.section forward
