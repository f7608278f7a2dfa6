# MOVED
from retinacast.reporting.pages import learning_curves as learning_curves
