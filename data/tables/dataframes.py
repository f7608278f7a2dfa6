# MOVED
from retinacast.data.tables.opening import dataframe_rows as dataframe_rows
