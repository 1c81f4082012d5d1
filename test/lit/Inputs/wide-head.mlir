// A body on three devices, and a head of 1024 classes on two.
epl.model version 1 {
  epl.parameter @body : tensor<16x16xf32> init normal(0.0, 0.1)
  epl.parameter @head : tensor<16x1024xf32> init normal(0.0, 0.1)
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : tensor<24x16xf32>
    %label = epl.input "label" : tensor<24xi64>
    %h = epl.replicate(3) -> tensor<24x16xf32> {
      %body = epl.read @body : tensor<16x16xf32>
      %0 = nn.contract "bi,io->bo" %x, %body : (tensor<24x16xf32>, tensor<16x16xf32>) -> tensor<24x16xf32>
      %1 = nn.tanh %0 : tensor<24x16xf32>
      epl.yield %1 : tensor<24x16xf32>
    }
    %loss = epl.split(2) -> tensor<f32> {
      %head = epl.read @head : tensor<16x1024xf32>
      %logits = nn.contract "bd,dc->bc" %h, %head : (tensor<24x16xf32>, tensor<16x1024xf32>) -> tensor<24x1024xf32>
      %each, %lse = nn.cross_entropy %logits, %label : tensor<24x1024xf32>, tensor<24xi64> -> tensor<24xf32>
      %0 = nn.reduce mean %each axes [0] : tensor<24xf32> -> tensor<f32>
      epl.yield %0 : tensor<f32>
    }
    epl.output "loss" %loss : tensor<f32>
  }
}
