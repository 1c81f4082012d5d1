// Scopes and collectives.
// RUN: epl-opt %s --split-input-file --verify-diagnostics -o /dev/null

epl.model version 1 {
  epl.function train {
    epl.replicate(1) {
      // expected-error @+1 {{must stand directly in a function; scopes do not nest}}
      epl.split(2) {
      }
    }
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.function train {
    // expected-error @+1 {{attribute 'devices' failed to satisfy constraint}}
    epl.replicate(0) {
    }
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.function train {
    %x = epl.input "x" : tensor<6xf32>
    // expected-error @+1 {{has results ('tensor<f32>'), but yields ('tensor<6xf32>')}}
    %0 = epl.replicate(1) -> tensor<f32> {
      epl.yield %x : tensor<6xf32>
    }
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 mesh <data = 2> {
  epl.function train {
    %x = epl.input "x" : tensor<6xf32>
    // expected-error @+1 {{runs over "model", which is no axis of the model's mesh}}
    %0 = epl.all_reduce sum over "model" %x : tensor<6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 {
  epl.function train {
    %x = epl.input "x" : tensor<6xf32>
    // expected-error @+1 {{runs over "data", which is no axis}}
    %0 = epl.shard over "data" %x dim 0 : tensor<6xf32> -> tensor<6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 mesh <data = 2> {
  epl.function train {
    // expected-error @+1 {{needs inputs, and a result of the same type for each}}
    "epl.all_reduce"() <{axis = "data", combiner = 0 : i32}> : () -> ()
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 mesh <data = 2> {
  epl.function train {
    %x = epl.input "x" : tensor<6xf32>
    %y = epl.input "y" : tensor<6xi64>
    // expected-error @+1 {{needs inputs of one element type}}
    %0:2 = epl.all_reduce sum over "data" %x, %y : tensor<6xf32>, tensor<6xi64>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 mesh <data = 2> {
  epl.function train {
    %x = epl.input "x" : tensor<6xf32>
    // expected-error @+1 {{cannot divide dimension 0 of 'tensor<6xf32>', in 2 groups, among 2 devices}}
    %0 = epl.shard over "data" %x dim 0 groups 2 : tensor<6xf32> -> tensor<6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 mesh <data = 2> {
  epl.function train {
    %x = epl.input "x" : tensor<6xf32>
    // expected-error @+1 {{cannot divide dimension -1}}
    %0 = epl.all_gather over "data" %x dim -1 : tensor<6xf32> -> tensor<6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}

// -----

epl.model version 1 form local mesh <data = 2> {
  epl.function train {
    %x = epl.input "x" : tensor<6xf32>
    // expected-error @+1 {{needs a part of shape [3], not [6]}}
    %0 = epl.all_gather over "data" %x dim 0 : tensor<6xf32> -> tensor<6xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
