from .counts import resample_counts as resample_counts
from .counts import thin_counts as thin_counts
from .genotypes import draw_dosages as draw_dosages
from .genotypes import draw_haplotypes as draw_haplotypes
