// Stages whose messages cannot be replayed.
// RUN: epl-opt %s --split-input-file --epl-verify-schedule --verify-diagnostics -o /dev/null

epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    epl.send %x to 1 tag 0 : tensor<4x6xf32>
    // expected-error @+1 {{tag 0 is sent a second time}}
    epl.send %x to 1 tag 0 : tensor<4x6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
  epl.function train stage 1 {
    %r0 = epl.receive from 0 tag 0 : tensor<4x6xf32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    epl.send %x to 1 tag 0 : tensor<4x6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
  epl.function train stage 1 {
    // expected-error @+1 {{tag 0 is sent as 'tensor<4x6xf32>', but received as 'tensor<24xf32>'}}
    %r0 = epl.receive from 0 tag 0 : tensor<24xf32>
  }
}

// -----

// expected-error @+1 {{stage 1 lacks its 'train' function or that function's sections; run --epl-outline-stages first}}
epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{stage 0 lacks its 'train' function or that function's sections; run --epl-outline-stages first}}
epl.model version 1 form local mesh <data = 1, micro = 2> {
  epl.function train {
    epl.section prologue
    epl.section forward
    epl.section update
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  epl.function train {
    %loss = epl.receive from 1 tag -1 : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
  epl.function train stage 1 {
    %0 = nn.constant dense<0.0> : tensor<f32>
    epl.send %0 to 0 tag -1 : tensor<f32>
    // expected-error @+1 {{is sent a second time}}
    epl.send %0 to 0 tag -1 : tensor<f32>
  }
}

// -----

// expected-error @+1 {{a job takes at most 65536 micro-batches}}
epl.model version 1 form local mesh <data = 1, micro = 4294967296> {
  epl.function train {
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 1, micro = 2> widths [1, 1] splits [false, false] {
  epl.function train {
    epl.section prologue
    // expected-error @below {{chunk 1 does not lie in stage 0}}
    epl.section forward chunk 1
    epl.section backward
    epl.section update
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <split = 3> widths [3, 2] splits [false, false] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    epl.send %x to 1 tag 0 sharded : tensor<4x6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
  epl.function train stage 1 {
    // expected-error @+1 {{tag 0 is sent as shards 'tensor<4x6xf32>', but received as shards 'tensor<4x6xf32>'}}
    %r0 = epl.receive from 0 tag 0 sharded : tensor<4x6xf32>
  }
}
