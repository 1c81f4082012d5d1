// Four equal layers, with 1024 bytes of weights each.
epl.model version 1 {
  epl.parameter @w1 : tensor<16x16xf32> init normal(0.0, 0.1)
  epl.parameter @w2 : tensor<16x16xf32> init normal(0.0, 0.1)
  epl.parameter @w3 : tensor<16x16xf32> init normal(0.0, 0.1)
  epl.parameter @w4 : tensor<16x16xf32> init normal(0.0, 0.1)
  epl.optimizer sgd {}
  epl.function train {
    %h0 = epl.input "x" : tensor<8x16xf32>
    %w1 = epl.read @w1 : tensor<16x16xf32>
    %p1 = nn.contract "bi,io->bo" %h0, %w1 : (tensor<8x16xf32>, tensor<16x16xf32>) -> tensor<8x16xf32>
    %h1 = nn.tanh %p1 : tensor<8x16xf32>
    %w2 = epl.read @w2 : tensor<16x16xf32>
    %p2 = nn.contract "bi,io->bo" %h1, %w2 : (tensor<8x16xf32>, tensor<16x16xf32>) -> tensor<8x16xf32>
    %h2 = nn.tanh %p2 : tensor<8x16xf32>
    %w3 = epl.read @w3 : tensor<16x16xf32>
    %p3 = nn.contract "bi,io->bo" %h2, %w3 : (tensor<8x16xf32>, tensor<16x16xf32>) -> tensor<8x16xf32>
    %h3 = nn.tanh %p3 : tensor<8x16xf32>
    %w4 = epl.read @w4 : tensor<16x16xf32>
    %p4 = nn.contract "bi,io->bo" %h3, %w4 : (tensor<8x16xf32>, tensor<16x16xf32>) -> tensor<8x16xf32>
    %h4 = nn.tanh %p4 : tensor<8x16xf32>
    %loss = nn.reduce mean %h4 axes [0, 1] : tensor<8x16xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
