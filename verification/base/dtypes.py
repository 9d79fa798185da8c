"""Element types."""

from functools import cache
from typing import Any

import numpy as np


@cache
def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name
