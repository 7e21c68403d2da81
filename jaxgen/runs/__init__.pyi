from .counts_file import CountsFile as CountsFile
from .manifest import read_manifest as read_manifest
from .models import FittedModel as FittedModel
from .options import Options as Options
from .options import declare_input as declare_input
