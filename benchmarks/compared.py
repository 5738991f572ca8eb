"""`compare`'s table for runs that `matrix.py` made: python benchmarks/compared.py RUN ..."""

import sys
from collections import defaultdict
from pathlib import Path

from crossteach.run_folder import RESULT, read_stored
from crossteach.studies.statistics import summarise
from crossteach.tables import comparison_table

if __name__ == "__main__":
    runs = defaultdict(list)
    for result in (read_stored(Path(folder, RESULT)) for folder in sys.argv[1:]):
        runs[result["method"]].append(result)
    print(comparison_table({**summarise(runs), "warnings": []}).markdown())
