from .allelic import allelic_screen as allelic_screen
from .cell_states import states as states
from .eqtl import eqtl_effects as eqtl_effects
from .eqtl import eqtl_screen as eqtl_screen
from .page import require_views as require_views
from .rates import allelic_groups as allelic_groups
from .rates import allelic_rates as allelic_rates
