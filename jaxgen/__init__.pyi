from . import allelic as allelic
from . import engine as engine
from . import io as io
from . import plot as plot
from . import prep as prep
from . import report as report
from . import stats as stats
from .errors import InputError as InputError
