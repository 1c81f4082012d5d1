// Format version 1, with every operation and attribute of the source form. Never change this file.
epl.model version 1 clip_norm 0.5 config {communication.max_splits = 2, devices = "2"} {
  epl.parameter @filter : tensor<4x1x2xf32> init normal(0.0, 0.5)
  epl.parameter @"table.weight" : tensor<5x8xf32> init uniform(-1.0, 1.0) aliases ["head.weight"]
  epl.parameter @gain : tensor<8xf32> init constant(1.0)
  epl.parameter @shift : tensor<8xf32> init constant(0.25)
  epl.parameter @scale : tensor<8xf32> role constant init constant(0.5)
  epl.parameter @seen : tensor<f32> init constant(0.0)
  epl.optimizer sgd {lr = 0.1, momentum = 0.9, nesterov = true, weight_decay = 0.01} for [@filter]
  epl.optimizer adamw {lr = 0.01, beta1 = 0.8, beta2 = 0.9, eps = 1.0e-3, amsgrad = true} for [@"table.weight"]
  epl.optimizer adam {lr = 0.01, eps = 1.0e-3, maximize = true} for [@gain]
  epl.optimizer rmsprop {lr = 0.001, alpha = 0.9, eps = 1.0e-3, centered = true, momentum = 0.5} for [@shift]
  epl.function train {
    %x = epl.input "x" : tensor<4x2x6xf32>
    %ids = epl.input "ids" : tensor<4xi32>
    %label = epl.input "label" : tensor<4xi64>
    %keep = epl.input "keep" : tensor<4xi1>
    %filter = epl.read @filter : tensor<4x1x2xf32>
    %table = epl.read @"table.weight" : tensor<5x8xf32>
    %gain = epl.read @gain : tensor<8xf32>
    %shift = epl.read @shift : tensor<8xf32>
    %scale = epl.read @scale : tensor<8xf32>
    %seen = epl.read @seen : tensor<f32>
    %features = epl.replicate(2) name "windows" -> tensor<4x8xf32> {
      %conv = nn.conv %x, %filter strides [2] dilations [1] low [1] high [0] groups 2 : (tensor<4x2x6xf32>, tensor<4x1x2xf32>) -> tensor<4x4x3xf32>
      %back = nn.conv_input_grad %conv, %filter strides [2] dilations [1] low [1] high [0] groups 2 : (tensor<4x4x3xf32>, tensor<4x1x2xf32>) -> tensor<4x2x6xf32>
      %pool = nn.pool max %back window [2] strides [1] dilations [2] low [0] high [0] : tensor<4x2x6xf32> -> tensor<4x2x4xf32>
      %flat = nn.reshape %pool : tensor<4x2x4xf32> -> tensor<4x8xf32>
      epl.yield %flat : tensor<4x8xf32>
    }

    %rows = nn.gather %table[%ids] axis 0 : (tensor<5x8xf32>, tensor<4xi32>) -> tensor<4x8xf32>
    %sum = nn.add %features, %rows : tensor<4x8xf32>
    %layer, %s0 = nn.norm layer %sum axis 1 epsilon 1.0e-5 : tensor<4x8xf32> -> tensor<4x8xf32>, tensor<4xf32>
    %gains = nn.broadcast %gain dims [1] : tensor<8xf32> -> tensor<4x8xf32>
    %shifts = nn.broadcast %shift dims [1] : tensor<8xf32> -> tensor<4x8xf32>
    %gained = nn.mul %layer, %gains : tensor<4x8xf32>
    %h = nn.sub %gained, %shifts : tensor<4x8xf32>

    %key = nn.key stream 1 : tensor<i64>
    %heads = nn.iota [2, 1] : tensor<4x2xi64>
    %q = nn.reshape %h : tensor<4x8xf32> -> tensor<4x2x2x2xf32>
    %k = nn.transpose %q [0, 2, 1, 3] : tensor<4x2x2x2xf32> -> tensor<4x2x2x2xf32>
    %positions = nn.iota [8, 4, 2, 1] : tensor<4x2x2x2xi64>
    %bias = nn.random normal %key, %positions : (tensor<i64>, tensor<4x2x2x2xi64>) -> tensor<4x2x2x2xf32>
    %attended, %lse0 = nn.attention %q, %k, %q scale 0.7 causal bias %bias dropout 0.25 (%key, %heads) : (tensor<4x2x2x2xf32>, tensor<4x2x2x2xf32>, tensor<4x2x2x2xf32>, tensor<4x2x2x2xf32>, tensor<i64>, tensor<4x2xi64>) -> (tensor<4x2x2x2xf32>, tensor<4x2x2xf32>)
    %a0 = nn.reshape %attended : tensor<4x2x2x2xf32> -> tensor<4x8xf32>

    %a1 = nn.gelu %a0 : tensor<4x8xf32>
    %a2 = nn.sin %a1 : tensor<4x8xf32>
    %a3 = nn.erf %a2 : tensor<4x8xf32>
    %a4 = nn.neg %a3 : tensor<4x8xf32>
    %a5 = nn.expm1 %a4 : tensor<4x8xf32>
    %a6 = nn.gelu tanh %a5 : tensor<4x8xf32>
    %a7 = nn.tanh %a6 : tensor<4x8xf32>
    %a8 = nn.exp %a7 : tensor<4x8xf32>
    %a9 = nn.sqrt %a8 : tensor<4x8xf32>
    %a10 = nn.log1p %a9 : tensor<4x8xf32>
    %a11 = nn.sigmoid %a10 : tensor<4x8xf32>
    %a12 = nn.log %a11 : tensor<4x8xf32>
    %a13 = nn.cos %a12 : tensor<4x8xf32>
    %abs = nn.abs %h : tensor<4x8xf32>
    %power = nn.pow %a13, %abs : tensor<4x8xf32>
    %relu = nn.relu %h : tensor<4x8xf32>
    %floor = nn.floor %h : tensor<4x8xf32>
    %round = nn.round %h : tensor<4x8xf32>
    %detached = nn.detach %power : tensor<4x8xf32>
    %max = nn.max %relu, %detached : tensor<4x8xf32>
    %min = nn.min %max, %abs : tensor<4x8xf32>
    %quotient = nn.div %min, %power : tensor<4x8xf32>

    %kept = nn.broadcast %keep dims [0] : tensor<4xi1> -> tensor<4x8xi1>
    %up = nn.compare lt %floor, %round : tensor<4x8xf32>
    %down = nn.not %up : tensor<4x8xi1>
    %positive = nn.compare ge %h, %relu : tensor<4x8xf32>
    %and = nn.and %down, %kept : tensor<4x8xi1>
    %or = nn.or %and, %positive : tensor<4x8xi1>
    %xor = nn.xor %or, %up : tensor<4x8xi1>
    %chosen = nn.select %xor, %quotient, %a0 : tensor<4x8xf32>
    %dropped = nn.dropout %chosen rate 0.25 stream 2 : tensor<4x8xf32>

    %odd = nn.slice %dropped starts [0, 1] steps [1, 2] : tensor<4x8xf32> -> tensor<4x4xf32>
    %scan = nn.scan %odd axis 1 reverse : tensor<4x4xf32>
    %soft = nn.softmax %scan axis 1 : tensor<4x4xf32>
    %logsoft = nn.log_softmax %odd axis 1 : tensor<4x4xf32>
    %joined = nn.concat %soft, %logsoft axis 1 : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x8xf32>
    %padded = nn.pad %odd starts [0, 0] steps [1, 2] : tensor<4x4xf32> -> tensor<4x8xf32>
    %both = nn.add %joined, %padded : tensor<4x8xf32>
    %rms, %s1 = nn.norm rms %both axis 1 epsilon 1.0e-5 : tensor<4x8xf32> -> tensor<4x8xf32>, tensor<4xf32>
    %logits = nn.contract "bd,cd->bc" %rms, %table : (tensor<4x8xf32>, tensor<5x8xf32>) -> tensor<4x5xf32>
    %each, %lse1 = nn.cross_entropy %logits, %label : tensor<4x5xf32>, tensor<4xi64> -> tensor<4xf32>
    %mean = nn.reduce mean %each axes [0] : tensor<4xf32> -> tensor<f32>

    %best = nn.argmax %logits axis 1 : tensor<4x5xf32> -> tensor<4xi64>
    %votes = nn.scatter_add %each[%best] axis 0 : (tensor<4xf32>, tensor<4xi64>) -> tensor<5xf32>
    %weights = nn.constant dense<[0.1, 0.2, 0.3, 0.4, 0.5]> : tensor<5xf32>
    %weighted = nn.mul %votes, %weights : tensor<5xf32>
    %most = nn.reduce max %weighted axes [0] : tensor<5xf32> -> tensor<f32>
    %pooled = nn.pool sum %x window [3] strides [2] dilations [1] low [1] high [0] : tensor<4x2x6xf32> -> tensor<4x2x3xf32>
    %tiled = nn.concat %pooled, %pooled axis 1 : (tensor<4x2x3xf32>, tensor<4x2x3xf32>) -> tensor<4x4x3xf32>
    %learned = nn.conv_filter_grad %x, %tiled strides [2] dilations [1] low [1] high [0] groups 2 : (tensor<4x2x6xf32>, tensor<4x4x3xf32>) -> tensor<4x1x2xf32>
    %vector = nn.reshape %learned : tensor<4x1x2xf32> -> tensor<8xf32>
    %scaled = nn.mul %vector, %scale : tensor<8xf32>
    %least = nn.reduce min %scaled axes [0] : tensor<8xf32> -> tensor<f32>
    %step = epl.run_value step : tensor<i64>
    %count = nn.cast %step : tensor<i64> -> tensor<f32>
    %next = nn.add %least, %count : tensor<f32>
    epl.write @seen, %next : tensor<f32>
    %extra = nn.add %most, %seen : tensor<f32>
    %loss = nn.add %mean, %extra : tensor<f32>
    epl.output "loss" %loss : tensor<f32>
  }
  epl.function evaluate {
    %x = epl.input "x" : tensor<4x2x6xf32>
    %label = epl.input "label" : tensor<4xi64>
    %loss, %picked = epl.split(1) -> tensor<f32>, tensor<4x6xf32> {
      %flat = nn.reshape %x : tensor<4x2x6xf32> -> tensor<4x12xf32>
      %own = nn.gather %flat[%label] axis 1 batch 1 : (tensor<4x12xf32>, tensor<4xi64>) -> tensor<4xf32>
      %total = nn.reduce sum %own axes [0] : tensor<4xf32> -> tensor<f32>
      %columns = nn.reduce sum %x axes [1] : tensor<4x2x6xf32> -> tensor<4x6xf32>
      epl.yield %total, %columns : tensor<f32>, tensor<4x6xf32>
    }
    epl.output "loss" %loss : tensor<f32>
    epl.output "columns" %picked : tensor<4x6xf32>
  }
}
