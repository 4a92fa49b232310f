"""Lists the kernels of one MIT-A step on ResNet-18, in our program on torch and in tuned PyTorch.

OMP_NUM_THREADS=1 python benchmarks/torch_profile.py
"""

from turns import prepare_process

BATCH_SIZE = 128
SHOWN = 16


def main() -> None:
    prepare_process("torch")
    from keras_contestants import ProgramSteps
    from pytorch_mit import PyTorchMit
    from torch.profiler import profile

    programs = {"ours": ProgramSteps(BATCH_SIZE), "tuned": PyTorchMit(BATCH_SIZE, tuned=True)}
    for name, program in programs.items():
        program.seconds_for(1)
        with profile() as recorded:
            program.seconds_for(1)
        times = {event.key: event.self_cpu_time_total / 1e3 for event in recorded.key_averages()}
        total = sum(times.values())
        print(f"{name}: {total:,.0f} ms")
        for kernel in sorted(times, key=times.__getitem__, reverse=True)[:SHOWN]:
            print(f"  {kernel:<40}{times[kernel]:>7,.0f} ms {times[kernel] / total:>6.1%}")


if __name__ == "__main__":
    main()
