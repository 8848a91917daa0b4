"""Register two submaps. Give two point files, or nothing for a simulated pair."""

import sys

import numpy as np

from tp3d_apredator import register
from tp3d_apredator.demo import demo_pair

if len(sys.argv) == 3:
    result = register(sys.argv[1], sys.argv[2])
else:
    pair = demo_pair()
    result = register(pair.source, pair.target)

if not result.success:
    sys.exit(f"refused: {result.reason}")
print(result.transform)
print(f"overlap {result.overlap:.0%}")
print("deviations of x, y, z and yaw:", np.sqrt(np.diag(result.covariance)))
