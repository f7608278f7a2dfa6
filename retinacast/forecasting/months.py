# MOVED
from retinacast.data.objectives import CLINICS_MONTHS as CLINICS_MONTHS
from retinacast.data.objectives import MAX_HORIZONS as MAX_HORIZONS
from retinacast.data.objectives import Months as Months
from retinacast.data.objectives import checked_months as checked_months
from retinacast.data.objectives import parse_months as parse_months
