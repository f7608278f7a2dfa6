"""Your own encoder and loss: python examples/own_encoder_and_loss.py visits.csv runs/own"""

import sys

import keras

import retinacast

table, out = sys.argv[1:]

# Any model from RGB in 0..255 to features, or to a map of them. Load your pretrained one here.
encoder = keras.Sequential(
    [
        keras.Input((48, 48, 3)),
        keras.layers.Rescaling(1 / 255),
        keras.layers.Conv2D(8, 5, strides=2, activation="relu"),
        keras.layers.Conv2D(16, 3, strides=2, activation="relu"),
    ]
)
run = retinacast.train(
    table,
    out,
    image_encoder=encoder,
    image_size=48,
    fine_tune_blocks=1,
    loss=keras.losses.BinaryFocalCrossentropy(gamma=2),
    callbacks=[keras.callbacks.EarlyStopping(patience=3)],
    epochs=10,
    csv_log=True,
)

patient_id, eye, inputs = next(iter(retinacast.model_inputs(run, table)))
print(patient_id, eye, "has visit embeddings of", retinacast.models.visit_embeddings(run.model, inputs).shape)
