"""Every check of the installed backend: main.py SCRATCH_FOLDER [PATTERN]"""

import sys

import calls  # noqa: F401
import faults  # noqa: F401
import harness
import training  # noqa: F401

sys.exit(harness.main())
