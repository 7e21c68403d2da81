from .api import fit as fit
from .fitted import Model as Model
from .fitted import load as load
from .generative import program as program
from .search import prior_odds as prior_odds
from .simulation import simulate as simulate
