VERSION = "0.1.0"

RESULTS_REVISION = 1
"""It rises with each release that changes the result of any scenario. A sweep keeps only points of this revision."""
