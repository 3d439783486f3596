"""Inference backends behind one interface: a batch of images in, named tensors out.

`base` defines the backend contract, and `selection` resolves an engine name to a `Runtime`. A backend is the module or
package here that a platform profile names in its `runtime` key.
"""

import os
import sys

# Importing OpenVINO or NNCF reports to Intel unless this module is missing, in which case they use a silent stub.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
# ONNX Runtime reads this on import. Without it, the Linux wheel reports to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
