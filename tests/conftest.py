"""Settings for every test process."""

import os

# Each core has a test worker, so BLAS threads would only spin. This must precede numpy's import.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
