from .api import fit as fit
from .fitted import Model as Model
from .fitted import load as load
from .simulation import simulate as simulate
