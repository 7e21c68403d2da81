from .counts import read_allelic as read_allelic
from .counts import read_counts as read_counts
from .counts import write_counts as write_counts
from .runs import check_folder as check_folder
from .runs import checksums as checksums
from .runs import write_run as write_run
from .tables import format_table as format_table
from .tables import read_table as read_table
