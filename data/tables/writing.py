# MOVED
from retinacast.data.tables.reading import write_captions as write_captions
from retinacast.data.tables.reading import write_visits as write_visits
