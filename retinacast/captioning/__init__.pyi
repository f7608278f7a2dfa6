from .captioner import Captioner as Captioner
from .drafts import Caption as Caption
from .drafts import caption as caption
