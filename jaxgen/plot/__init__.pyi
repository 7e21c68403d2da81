from .allelic import dispersions as dispersions
from .allelic import rates as rates
from .calibration import qq as qq
from .eqtl import context_slopes as context_slopes
from .eqtl import effect_along_context as effect_along_context
