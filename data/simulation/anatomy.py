# MOVED
from retinacast.data.simulation.drawing import Retina as Retina
from retinacast.data.simulation.drawing import smooth_noise as smooth_noise
