# MOVED
from retinacast.reporting.bootstrap import FEWEST_PATIENTS as FEWEST_PATIENTS
from retinacast.reporting.bootstrap import ControlScore as ControlScore
from retinacast.reporting.bootstrap import judge as judge
