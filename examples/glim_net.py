"""GLIM-Net in plain Keras: python examples/glim_net.py visits.csv runs/mine"""

import sys

import keras

import retinacast

table, out = sys.argv[1:]
data = retinacast.datasets(table, model="glim", preset="small")
model = retinacast.models.build("glim", preset="small", adapt_to=data.train)
model.compile(
    keras.optimizers.Adam(),
    loss=retinacast.losses.ForecastCrossentropy(),
    metrics=["accuracy", keras.metrics.AUC()],
    steps_per_execution=16,  # Keras then traces its step once, for batches of every shape.
)
model.fit(
    data.train,
    validation_data=data.validation,
    epochs=30,
    callbacks=[
        retinacast.callbacks.StagedLearningRate([3e-3, 1e-3, 3e-4], epochs_per_stage=5),
        retinacast.callbacks.ActiveConvergence(data.train, [1, 0.5, 0.25], epochs_per_stage=5),
        keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True),
    ],
)
run = retinacast.save_run(model, data, out)

print(retinacast.models.time_parameters(run.model))
retinacast.evaluate(run, out=f"{out}-report")
