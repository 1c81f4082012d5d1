"""Writes the two files beside it. It needs TensorFlow and tf2onnx, which the tests do not."""

from pathlib import Path

import numpy as np
import tensorflow as tf
import tf2onnx
from tensorflow import keras

keras.utils.set_random_seed(0)
layers = keras.layers
image = keras.Input((12, 12, 3), name="image")
x = layers.Conv2D(6, 3, padding="same", activation="relu")(image)
x = layers.MaxPooling2D()(x)
x = x + layers.SeparableConv2D(6, 3, padding="same", activation="swish")(x)
x = layers.Conv2D(4, 3, strides=2, padding="same", activation="relu6")(layers.ZeroPadding2D(1)(x))
x = layers.Concatenate()([layers.GlobalAveragePooling2D()(x), layers.Flatten()(layers.AveragePooling2D(2)(x))])
model = keras.Model(image, layers.Dense(5, activation="softmax")(layers.Dropout(0.2)(x)))

# As after training. tf2onnx stores equal tensors once, which would tie the fresh biases together.
model.set_weights([each + 0.1 * np.random.randn(*each.shape) for each in model.get_weights()])

folder = Path(__file__).parent
signature = [tf.TensorSpec((None, 12, 12, 3), tf.float32, name="image")]
function = tf.function(lambda image: {"classes": model(image)})
tf2onnx.convert.from_function(function, signature, opset=11, output_path=str(folder / "keras_convnet.onnx"))

# What Keras predicts, and its losses over three steps of SGD on the same batch.
images, labels = np.random.randn(4, 12, 12, 3).astype(np.float32), np.array([0, 3, 1, 4])
predicted, losses = model(images).numpy(), []
for _ in range(3):
    with tf.GradientTape() as tape:
        losses.append(tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(labels, model(images))))
    for weight, gradient in zip(model.weights, tape.gradient(losses[-1], model.weights), strict=True):
        weight.assign_sub(0.1 * gradient)
np.savez(folder / "keras_convnet.npz", image=images, label=labels, classes=predicted, losses=np.array(losses))
