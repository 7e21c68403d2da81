from .api import fit as fit
from .fitted import Embedding as Embedding
from .fitted import Model as Model
from .fitted import load as load
from .screen import Associations as Associations
from .screen import associate as associate
from .screen import input_files as input_files
from .simulation import simulate as simulate
