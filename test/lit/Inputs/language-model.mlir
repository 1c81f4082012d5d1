// An embedding, a layer norm, a GELU layer and logits over 1,001 tokens.
!tokens = tensor<4096xi64>
!narrow = tensor<4096x128xf32>
!wide = tensor<4096x512xf32>
epl.model version 1 {
  epl.parameter @table : tensor<1001x128xf32>
  epl.parameter @gain : tensor<128xf32>
  epl.parameter @up : tensor<128x512xf32>
  epl.parameter @bias : tensor<512xf32>
  epl.parameter @down : tensor<512x128xf32>
  epl.parameter @head : tensor<128x1001xf32>
  epl.optimizer adam {}
  epl.function train {
    %ids = epl.input "ids" : !tokens
    %labels = epl.input "labels" : !tokens
    %table = epl.read @table : tensor<1001x128xf32>
    %gain = epl.read @gain : tensor<128xf32>
    %up = epl.read @up : tensor<128x512xf32>
    %bias = epl.read @bias : tensor<512xf32>
    %down = epl.read @down : tensor<512x128xf32>
    %head = epl.read @head : tensor<128x1001xf32>
    %x = nn.gather %table[%ids] axis 0 : (tensor<1001x128xf32>, !tokens) -> !narrow
    %normal:2 = nn.norm layer %x axis 1 epsilon 1.0e-5 : !narrow -> !narrow, tensor<4096xf32>
    %gains = nn.broadcast %gain dims [1] : tensor<128xf32> -> !narrow
    %scaled = nn.mul %normal#0, %gains : !narrow
    %0 = nn.contract "ti,ih->th" %scaled, %up : (!narrow, tensor<128x512xf32>) -> !wide
    %biases = nn.broadcast %bias dims [1] : tensor<512xf32> -> !wide
    %1 = nn.add %0, %biases : !wide
    %2 = nn.gelu tanh %1 : !wide
    %3 = nn.contract "th,ho->to" %2, %down : (!wide, tensor<512x128xf32>) -> !narrow
    %logits = nn.contract "ti,iv->tv" %3, %head : (!narrow, tensor<128x1001xf32>) -> tensor<4096x1001xf32>
    %each:2 = nn.cross_entropy %logits, %labels : tensor<4096x1001xf32>, !tokens -> tensor<4096xf32>
    %loss = nn.reduce mean %each#0 axes [0] : tensor<4096xf32> -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
