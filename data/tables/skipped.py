# MOVED
from retinacast.data.tables.reading import announce as announce
from retinacast.data.tables.reading import announce_list as announce_list
from retinacast.data.tables.reading import photograph_paths as photograph_paths
from retinacast.data.tables.reading import write_skipped as write_skipped
