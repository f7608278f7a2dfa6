# MOVED
from retinacast.commands.train import datasets as datasets
from retinacast.commands.train import save_run as save_run
