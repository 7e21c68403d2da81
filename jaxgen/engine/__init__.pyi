from .blocks import Ragged as Ragged
from .blocks import Rows as Rows
from .blocks import map_features as map_features
from .blocks import map_ragged as map_ragged
from .blocks import plan_widths as plan_widths
from .slabs import Slabs as Slabs
from .tasks import Task as Task
from .tasks import run as run
