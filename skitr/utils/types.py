"""Type aliases."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.signedinteger[Any]]
type BoolArray = NDArray[np.bool_]
type Labels = NDArray[Any]

# The structured array that make_target returns.
type Target = NDArray[np.void]
# A pandas, polars or pyarrow frame, or a 2-D array.
type Table = Any
# Anything that follows scikit-learn's estimator protocol.
type Estimator = Any
type Seed = int | np.random.RandomState | None
