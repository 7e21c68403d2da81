from .api import groups as groups
from .api import rates as rates
from .api import screen as screen
from .inputs import Inputs as Inputs
from .model import heterogeneity as heterogeneity
from .model import homogeneity as homogeneity
from .model import joint as joint
from .simulation import simulate as simulate
