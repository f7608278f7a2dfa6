"""The captioner in plain Keras: python examples/captioner.py captions.csv runs/writer"""

import sys

import keras

import retinacast

table, out = sys.argv[1:]
data = retinacast.datasets(table, model="captioner", preset="small")
model = retinacast.models.build("captioner", preset="small", adapt_to=data.train)
model.compile(
    keras.optimizers.Adam(5e-3), loss=retinacast.losses.CaptionCrossentropy(), steps_per_execution=16
)
model.fit(
    data.train,
    validation_data=data.validation,
    epochs=4,
    callbacks=[
        keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=1),
        keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True),
    ],
)
run = retinacast.save_run(model, data, out)

for draft in retinacast.caption(run, table)[:3]:
    print(f"{draft.keywords}: {draft.text}")
