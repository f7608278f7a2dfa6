# MOVED
from retinacast.data.simulation.drawing import CAMERAS as CAMERAS
from retinacast.data.simulation.drawing import photograph as photograph
