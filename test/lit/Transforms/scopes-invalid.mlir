// Scopes and config that do not fit each other.
// RUN: epl-opt %s --split-input-file --epl-configure --verify-diagnostics -o /dev/null

// expected-error @+1 {{devices=7 does not fit replicate(3) + split(2); use a multiple of 5}}
epl.model version 1 config {devices = 7} {
  epl.function train {
    %x = epl.input "x" : tensor<12xf32>
    epl.replicate(3) {
    }
    epl.split(2) {
    }
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{devices=2 does not fit split(2) + split(2); use a multiple of 4}}
epl.model version 1 config {devices = 2, pipeline.num_stages = 2, split.device_count = 2} {
  epl.function train {
    %x = epl.input "x" : tensor<12xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{split.device_count=2 is for a model without scopes; leave it out, or use split(2) scopes}}
epl.model version 1 config {split.device_count = 2} {
  epl.function train {
    %x = epl.input "x" : tensor<12xf32>
    epl.replicate(1) {
    }
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{pipeline.num_stages=3 does not fit the model's 2 scopes; leave it out}}
epl.model version 1 config {pipeline.num_stages = 3} {
  epl.function train {
    %x = epl.input "x" : tensor<12xf32>
    epl.replicate(1) {
    }
    epl.replicate(1) {
    }
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{pipeline.strategy=Interleaved cuts each stage in two, but the scopes fix the cuts}}
epl.model version 1 config {pipeline.strategy = "Interleaved"} {
  epl.function train {
    %x = epl.input "x" : tensor<12xf32>
    epl.replicate(1) {
    }
    epl.replicate(1) {
    }
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{pipeline.num_stages takes at most 1024}}
epl.model version 1 config {pipeline.num_stages = 1025} {
  epl.function train {
    %x = epl.input "x" : tensor<12xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{a job takes at most 16777216 devices and 65536 micro-batches}}
epl.model version 1 config {pipeline.num_micro_batch = 65537} {
  epl.function train {
    %x = epl.input "x" : tensor<12xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

// expected-error @+1 {{a job takes at most 16777216 devices}}
epl.model version 1 {
  epl.function train {
    %x = epl.input "x" : tensor<12xf32>
    epl.split(16777217) {
    }
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 config {devices = 2, pipeline.num_micro_batch = 4} {
  epl.function train {
    // expected-error @+1 {{a batch of 12 cannot be divided among 2 devices and 4 micro-batches; a batch of 8 or 16 would do, as would any of devices=1, 3}}
    %x = epl.input "x" : tensor<12xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
