// A convolution, a batch norm, a 1 x 1 convolution with a skip connection, and pooling.
!image = tensor<32x16x32x32xf32>
!pooled = tensor<32x16x16x16xf32>
epl.model version 1 {
  epl.parameter @first : tensor<16x16x3x3xf32>
  epl.parameter @gain : tensor<16xf32>
  epl.parameter @second : tensor<16x16x1x1xf32>
  epl.optimizer sgd {}
  epl.function train {
    %x = epl.input "x" : !image
    %first = epl.read @first : tensor<16x16x3x3xf32>
    %gain = epl.read @gain : tensor<16xf32>
    %second = epl.read @second : tensor<16x16x1x1xf32>
    %0 = nn.conv %x, %first strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1]
      : (!image, tensor<16x16x3x3xf32>) -> !image
    %1:3 = nn.batch_norm %0, %gain epsilon 1.0e-5 : !image, tensor<16xf32>
    %2 = nn.relu %1#0 : !image
    %3 = nn.conv %2, %second strides [1, 1] dilations [1, 1] low [0, 0] high [0, 0]
      : (!image, tensor<16x16x1x1xf32>) -> !image
    %4 = nn.add %3, %2 : !image
    %5 = nn.pool max %4 window [3, 3] strides [2, 2] dilations [1, 1] low [1, 1] high [1, 1] : !image -> !pooled
    %6 = nn.mul %5, %5 : !pooled
    %loss = nn.reduce mean %6 axes [0, 1, 2, 3] : !pooled -> tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
}
