"""A process of the sweeps that the tests kill or share: `worker.py FOLDER [PORT RANK]`."""

import json
import sys
import time
import warnings

import jax
import numpy as np

import jaxgrid as jg

folder, *distributed = sys.argv[1:]
jax.config.update("jax_enable_x64", True)
warnings.simplefilter("ignore")
if distributed:
    address = f"127.0.0.1:{distributed[0]}"
    jax.distributed.initialize(
        address,
        2,
        int(distributed[1]),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
ran = []


def slow(x):
    ran.append(int(x))
    time.sleep(0.05)
    print(file=sys.stderr, flush=True, end=".")
    if x == 37:
        raise ValueError("No 37.")
    return np.asarray(x / 3)


result = jg.sweep(
    lambda x: jax.pure_callback(slow, x, x), np.arange(60.0), folder=folder, workers=1
)
print(json.dumps([result.values.tolist(), result.status.tolist(), result.errors, ran]))
