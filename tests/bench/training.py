"""The rows that train or prune, against PyTorch. worker.lua is the shears side."""

import copy
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing

import networks
import numpy as np
import torch
from measure import BENCH_DIRECTORY, Context, Result, check_agreement
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.utils import prune

torch.set_num_threads(1)


class Worker:
    def __init__(self, context: Context, job: str, tensors: dict[str, Tensor]) -> None:
        path = context.cache / "worker.safetensors"
        save_file(tensors, path)
        command = [str(context.build / "shears"), "run", str(BENCH_DIRECTORY / "worker.lua"), job, str(path)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.results: list[float] = []

    def __call__(self, run_count: int) -> float:
        assert self.process.stdin and self.process.stdout
        print(run_count, file=self.process.stdin, flush=True)
        seconds, *self.results = map(float, self.process.stdout.readline().split())
        return seconds

    def close(self) -> None:
        self.process.communicate()


def prune_globally(model: nn.Module) -> None:
    targets = [(layer, "weight") for layer in model.children() if isinstance(layer, nn.Linear)]
    prune.global_unstructured(targets, prune.L1Unstructured, amount=0.9)


class SequenceClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(64, 256), nn.Linear(256, 10)

    def forward(self, sequence: Tensor) -> Tensor:
        return self.head(self.lstm(sequence)[0][-1])


def lenet() -> nn.Module:
    features = [
        nn.Conv2d(1, 6, 5, 1, 2),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(6, 16, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
    ]
    return nn.Sequential(
        *features, nn.Flatten(), *networks.create_perceptron(nn.ReLU, 400, 120, 84, 10)[0].children()
    )


def create_training_row(
    job: str,
    work: str,
    create_model: Callable[[], nn.Module],
    shape: tuple[int, ...],
    batch: int,
    target: float,
) -> Callable[[Context], Iterator[Result]]:
    def measure(context: Context) -> Iterator[Result]:
        torch.manual_seed(0)
        model, x, y, losses = create_model(), torch.randn(shape), torch.randint(10, (batch,)), []
        with closing(Worker(context, job, {**model.state_dict(), "x": x, "y": y})) as worker:
            if job == "mlp":
                prune_globally(model)
            optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

            def time_peer(run_count: int) -> float:
                start = time.perf_counter()
                for _ in range(run_count):
                    optimizer.zero_grad()
                    loss = nn.functional.cross_entropy(model(x), y)
                    loss.backward()
                    optimizer.step()
                losses.append(loss.item())
                return (time.perf_counter() - start) / run_count

            time_peer(4)
            worker(4)
            check_agreement(np.array(worker.results), np.array(losses))
            peer_seconds, seconds = context.time_interleaved(time_peer, worker, round_seconds=0.05)
        yield Result(work, "PyTorch", peer_seconds, seconds, target)

    return measure


def measure_mask(context: Context) -> Iterator[Result]:
    torch.manual_seed(0)
    millions, totals = 2 if context.quick else 25, []
    model = nn.Sequential(*(nn.Linear(1000, 1000, bias=False) for _ in range(millions)))
    for weight in model.parameters():
        nn.init.normal_(weight)

    def time_peer(_: int) -> float:
        pruned = copy.deepcopy(model)
        start = time.perf_counter()
        prune_globally(pruned)
        seconds = time.perf_counter() - start
        totals.append(sum(float(layer.weight.detach().double().abs().sum()) for layer in pruned))
        return seconds

    with closing(Worker(context, "mask", model.state_dict())) as worker:
        peer_seconds, seconds = context.time_interleaved(time_peer, worker)
    total, extra_bytes = worker.results
    check_agreement(np.array(total), np.array(totals[-1]), tolerance=1e-6)
    work = f"Exact global 90% mask over {millions}M weights (target: under 16 MB extra)"
    yield Result(work, "PyTorch", peer_seconds, seconds, 200, f"{extra_bytes / 1e6:.1f} MB extra")


ROWS = {
    "mask": measure_mask,
    "train/mlp": create_training_row(
        "mlp", "Training step of the MLP at 90%, batch 128", lambda: networks.mlp()[0], (128, 784), 128, 2
    ),
    "train/lenet": create_training_row(
        "lenet", "Training step of LeNet-5, batch 128", lenet, (128, 1, 28, 28), 128, 1
    ),
    "train/lstm": create_training_row(
        "lstm",
        "Training step of an LSTM 64 to 256, 50 steps, batch 32",
        SequenceClassifier,
        (50, 32, 64),
        32,
        1,
    ),
}
