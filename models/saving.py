# MOVED
from retinacast.models.base import load_model as load_model
from retinacast.models.base import save_model as save_model
