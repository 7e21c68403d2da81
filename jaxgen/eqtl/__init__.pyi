from .api import association as association
from .api import interaction as interaction
from .inputs import Inputs as Inputs
from .inputs import input_files as input_files
from .results import Screen as Screen
from .simulation import simulate as simulate
from .sizes import effects as effects
