"""Lists the kernels of one MIT-A step on ResNet-18, by the backend's own profiler, on one thread.

python benchmarks/step_profile.py tensorflow
python benchmarks/step_profile.py torch        # ours, and tuned PyTorch
"""

import argparse
import os
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from turns import prepare_process

BATCH_SIZE = 128
SHOWN = 16


def torch_milliseconds(program: Any) -> Counter[str]:
    from torch.profiler import profile

    with profile() as recorded:
        program.seconds_for(1)
    return Counter({each.key: each.self_cpu_time_total / 1e3 for each in recorded.key_averages()})


def tensorflow_milliseconds(program: Any) -> Counter[str]:
    import tensorflow as tf
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder):
            program.seconds_for(1)
        trace = XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    times: Counter[str] = Counter()
    for plane in trace.planes:
        for event in (event for line in plane.lines for event in line.events):
            # A kernel's display name is its type. Other events enclose kernels, or wait.
            kernel = plane.event_metadata[event.metadata_id].display_name
            if kernel and not kernel.startswith("Iterator"):
                times[kernel] += event.duration_ps // 10**6
    return Counter({kernel: microseconds / 1e3 for kernel, microseconds in times.items()})


PROFILERS = {"tensorflow": tensorflow_milliseconds, "torch": torch_milliseconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=PROFILERS)
    backend = parser.parse_args().backend
    for threads in ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
        os.environ[threads] = "1"
    prepare_process(backend)
    from keras_contestants import ProgramSteps

    programs: dict[str, Any] = {"ours": ProgramSteps(BATCH_SIZE)}
    if backend == "torch":
        from pytorch_mit import PyTorchMit

        programs["tuned"] = PyTorchMit(BATCH_SIZE, tuned=True)
    for name, program in programs.items():
        program.seconds_for(1)
        times = PROFILERS[backend](program)
        print(f"{name}: {times.total():,.0f} ms")
        for kernel, time in times.most_common(SHOWN):
            print(f"  {kernel:<40}{time:>7,.0f} ms {time / times.total():>6.1%}")


if __name__ == "__main__":
    main()
