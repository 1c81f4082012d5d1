// A two-layer perceptron for 8x8 images, on two devices. It needs no weights file.
epl.model version 1 {
  epl.parameter @w1 : tensor<64x128xf32> init normal(0.0, 0.1)
  epl.parameter @b1 : tensor<128xf32> init constant(0.0)
  epl.parameter @w2 : tensor<128x10xf32> init uniform(-0.1, 0.1)
  epl.optimizer adam {lr = 0.003}
  epl.function train {
    %x = epl.input "x" : tensor<32x64xf32>
    %label = epl.input "label" : tensor<32xi64>
    %loss = epl.replicate(2) -> tensor<f32> {
      %w1 = epl.read @w1 : tensor<64x128xf32>
      %b1 = epl.read @b1 : tensor<128xf32>
      %w2 = epl.read @w2 : tensor<128x10xf32>
      %0 = nn.contract "bi,ih->bh" %x, %w1 : (tensor<32x64xf32>, tensor<64x128xf32>) -> tensor<32x128xf32>
      %1 = nn.broadcast %b1 dims [1] : tensor<128xf32> -> tensor<32x128xf32>
      %2 = nn.add %0, %1 : tensor<32x128xf32>
      %3 = nn.relu %2 : tensor<32x128xf32>
      %4 = nn.contract "bh,hc->bc" %3, %w2 : (tensor<32x128xf32>, tensor<128x10xf32>) -> tensor<32x10xf32>
      %each, %lse = nn.cross_entropy %4, %label : tensor<32x10xf32>, tensor<32xi64> -> tensor<32xf32>
      %mean = nn.reduce mean %each axes [0] : tensor<32xf32> -> tensor<f32>
      epl.yield %mean : tensor<f32>
    }
    epl.output "loss" %loss : tensor<f32>
  }
}
