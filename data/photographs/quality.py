# MOVED
from retinacast.data.photographs.preparation import DOUBTFUL_KIND as DOUBTFUL_KIND
from retinacast.data.photographs.preparation import NO_CLEAR_DISC as NO_CLEAR_DISC
