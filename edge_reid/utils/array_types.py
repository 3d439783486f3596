"""Array types for signatures. Each use states its shape."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

ImageArray = NDArray[Any]
"""uint8, [height, width, 3] in RGB order or [height, width] grey. OpenCV's type stubs do not preserve the dtype."""

FloatArray = NDArray[np.floating]
IntArray = NDArray[np.integer]
BoolArray = NDArray[np.bool_]
