"""Prints a local model whose loss lies behind 20,000 slices."""

SIZE, SLICES = 30000, 20000

print("epl.model version 1 form local mesh <data = 1> { epl.function train {")
print(f'%v0 = epl.input "x" : tensor<{SIZE}xf32>')
for n in range(SLICES):
    print(f"%v{n + 1} = nn.slice %v{n} starts [1] steps [1] : tensor<{SIZE - n}xf32> -> tensor<{SIZE - n - 1}xf32>")
print(f"%loss = nn.reduce sum %v{SLICES} axes [0] : tensor<{SIZE - SLICES}xf32> -> tensor<f32>")
print('epl.output "loss" %loss : tensor<f32> } }')
