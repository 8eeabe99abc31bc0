"""Aliases of the array types that kernels accept."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Codes = NDArray[np.int32]
States = NDArray[np.int8]
Flags = NDArray[np.bool_]
