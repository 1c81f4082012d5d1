// A circle of waits is named, stage by stage.
// RUN: epl-opt %s --split-input-file --epl-verify-schedule --verify-diagnostics -o /dev/null

// A send only starts, so both stages may send first.
epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    epl.send %x to 1 tag 0 : tensor<4x6xf32>
    %r1 = epl.receive from 1 tag 1 : tensor<4x6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
  epl.function train stage 1 {
    %x = epl.input "x" : tensor<4x6xf32>
    epl.send %x to 0 tag 1 : tensor<4x6xf32>
    %r0 = epl.receive from 0 tag 0 : tensor<4x6xf32>
  }
}

// -----

// expected-error @below {{the ranks of 'train' would deadlock; in the first replica, the stages begin at ranks 0, 1}}
// expected-note @below {{stage 0, at message 0, waits to receive tag 1 from stage 1}}
// expected-note @below {{stage 1, at message 0, waits to receive tag 0 from stage 0}}
epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  epl.function train {
    %r1 = epl.receive from 1 tag 1 : tensor<4x6xf32>
    epl.send %r1 to 1 tag 0 : tensor<4x6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
  epl.function train stage 1 {
    %r0 = epl.receive from 0 tag 0 : tensor<4x6xf32>
    epl.send %r0 to 0 tag 1 : tensor<4x6xf32>
  }
}

// -----

// Stage 0 only waits for the circle, and is not named.
// expected-error @below {{the ranks of 'train' would deadlock}}
// expected-note @below {{stage 1, at message 0, waits to receive tag 3 from stage 3}}
// expected-note @below {{stage 3, at message 0, waits to receive tag 2 from stage 2}}
// expected-note @below {{stage 2, at message 0, waits to receive tag 1 from stage 1}}
epl.model version 1 form local mesh <data = 1> widths [1, 1, 1, 1] splits [false, false, false, false] {
  epl.function train {
    %r0 = epl.receive from 1 tag 0 : tensor<4x6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
  epl.function train stage 1 {
    %r3 = epl.receive from 3 tag 3 : tensor<4x6xf32>
    epl.send %r3 to 2 tag 1 : tensor<4x6xf32>
    epl.send %r3 to 0 tag 0 : tensor<4x6xf32>
  }
  epl.function train stage 2 {
    %r1 = epl.receive from 1 tag 1 : tensor<4x6xf32>
    epl.send %r1 to 3 tag 2 : tensor<4x6xf32>
  }
  epl.function train stage 3 {
    %r2 = epl.receive from 2 tag 2 : tensor<4x6xf32>
    epl.send %r2 to 1 tag 3 : tensor<4x6xf32>
  }
}

// -----

// expected-error @below {{the ranks of 'train' would deadlock}}
// expected-note @below {{stage 0, at the end, waits for tag 0 to be received by stage 1}}
// expected-note @below {{stage 1 has finished}}
epl.model version 1 form local mesh <data = 1> widths [1, 1] splits [false, false] {
  epl.function train {
    %x = epl.input "x" : tensor<4x6xf32>
    epl.send %x to 1 tag 0 : tensor<4x6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
  epl.function train stage 1 {
  }
}

// -----

epl.model version 1 form local mesh <data = 1, micro = 2> widths [1, 1] splits [false, false] {
  epl.function train {
    epl.section prologue
    %x = epl.input "x" : tensor<4x6xf32>
    epl.section forward
    epl.send %x to 1 tag 0 : tensor<4x6xf32>
    epl.section backward
    %r1 = epl.receive from 1 tag 1 : tensor<4x6xf32>
    epl.section update
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
  epl.function train stage 1 {
    epl.section prologue
    %x = epl.input "x" : tensor<4x6xf32>
    epl.section forward chunk 1
    %r0 = epl.receive from 0 tag 0 : tensor<4x6xf32>
    epl.section backward chunk 1
    epl.send %x to 0 tag 1 : tensor<4x6xf32>
    epl.section update
  }
}

// -----

// The forward pass waits for a gradient that depends on it.
// expected-error @below {{the ranks of 'train' would deadlock}}
// expected-note @below {{stage 0, at step 1 (forward of micro-batch 0), waits to receive tag 1 from stage 1}}
// expected-note @below {{stage 1, at step 1 (forward of micro-batch 0), waits to receive tag 0 from stage 0}}
epl.model version 1 form local mesh <data = 1, micro = 2> widths [1, 1] splits [false, false] {
  epl.function train {
    epl.section prologue
    %x = epl.input "x" : tensor<4x6xf32>
    epl.section forward
    %r1 = epl.receive from 1 tag 1 : tensor<4x6xf32>
    epl.send %x to 1 tag 0 : tensor<4x6xf32>
    epl.section backward
    epl.section update
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
  epl.function train stage 1 {
    epl.section prologue
    %x = epl.input "x" : tensor<4x6xf32>
    epl.section forward chunk 1
    %r0 = epl.receive from 0 tag 0 : tensor<4x6xf32>
    epl.section backward chunk 1
    epl.send %x to 0 tag 1 : tensor<4x6xf32>
    epl.section update
  }
}
