"""Running an OpenVINO graph with a picture on each core."""

import subprocess
import sys

SCRIPT = """
import numpy as np
from unspur.encode.int8.ops import core, op, ov
from unspur.encode.int8.queue import Queue, cpu_settings

x = op.parameter([1, 8], np.float32)
graph = ov.Model([op.relu(x)], [x])
pictures = np.random.default_rng(0).normal(size=(11, 1, 8)).astype(np.float32)
for _ in range(100):
    [found] = Queue(core.compile_model(graph, "CPU", cpu_settings()))(pictures)
    assert (found == pictures[:, 0].clip(0)).all()
"""


def test_rows_keep_their_order_and_a_queue_can_be_freed_straight_after_use():
    """In a process of its own, since a deadlock would hold the interpreter's lock."""
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, timeout=120)
