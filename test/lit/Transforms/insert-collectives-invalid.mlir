// Nothing makes a value partial.
// RUN: epl-opt %s --epl-insert-collectives --split-input-file --verify-diagnostics -o /dev/null

epl.model version 1 form global mesh <data = 2> {
  epl.function train {
    %x = epl.input "x" : tensor<4xf32>
    // expected-error @+1 {{no collective turns #epl.layout<> into #epl.layout<data: sum>}}
    %0 = nn.neg %x {epl.needs = [#epl.layout<data: sum>]} : tensor<4xf32>
    %loss = nn.constant dense<0.0> : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
