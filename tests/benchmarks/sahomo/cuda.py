"""Milliseconds on a GPU and on the same machine's CPU.

python -m tests.benchmarks.sahomo.cuda
"""

import time
from functools import partial
from statistics import median

import torch

from kornia_sahomo import SAHomo, SAHomoConfig
from kornia_sahomo.models.precision import inference
from tests.sahomo.scenes import as_batch, close_up


def milliseconds(call, repeats=3):
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        call()
        torch.accelerator.synchronize()
        times.append(1000 * (time.perf_counter() - started))
    return round(median(times[1:]))


def main():
    torch.set_num_threads(4)
    for device in ("cuda", "cpu"):
        model, paper = SAHomo().to(device), SAHomo(SAHomoConfig.paper()).to(device)
        for degrees in (0, 140):
            pairs = [close_up("astronaut", 2 + seed / 4, degrees, seed=seed) for seed in range(8)]
            data = {f"image{x}": as_batch(*(pair[1 + x] for pair in pairs)).to(device) for x in (0, 1)}
            print(device, f"eight pairs turned by {degrees}:", milliseconds(partial(model, data)))
        for name, network, count, side in (("shipped", model, 64, 128), ("paper's", paper, 1, 768)):
            images = torch.rand(2, count, 1, side, side, device=device)
            starts = torch.eye(3, device=device).expand(count, 3, 3)
            with inference(network):
                call = partial(network.stages, *images, starts)
                print(device, f"{name} stages, {count} x {side} px:", milliseconds(call))


if __name__ == "__main__":
    main()
