"""Records, tables, photographs, splits, text and the simulator. Nothing here imports TensorFlow."""
