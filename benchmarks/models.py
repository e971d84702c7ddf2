"""Training passes of torchvision models: Tunery beside PyTorch eager and `torch.compile`.

    python -m benchmarks.models [MODEL...] [--tuning SECONDS]

A pass is forward and backward under bf16 autocast, channels-last, with `cudnn.benchmark`. It is
timed as a CUDA graph, and by the wall clock without one. Each `torch.compile` has its own process,
which compiles while Tunery tunes. Only one side runs while anything is timed.
"""

import argparse
import copy
import multiprocessing
import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import torch
import torchvision
from torch import nn

import tunery.torch
from tunery import Client

# The speed-ups over eager and over torch.compile that a graph should reach.
TARGETS = {"mobilenet_v2": (2.0, 1.5), "resnet50": (1.6, 1.2), "resnext50_32x4d": (1.6, 1.2)}
MINIBATCH = 64
ROUNDS, PASSES_A_ROUND = 7, 5
STEPS = 50


class Times(NamedTuple):
    graph_ms: float
    plain_ms: float


def build(name: str) -> nn.Module:
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    with torch.device("cuda"):
        return torchvision.models.get_model(name).to(memory_format=torch.channels_last)


def batch(seed: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
    generator = torch.Generator("cuda").manual_seed(seed)
    images = torch.randn(MINIBATCH, 3, 224, 224, device="cuda", generator=generator)
    labels = torch.randint(1000, [MINIBATCH], device="cuda", generator=generator)
    return images.contiguous(memory_format=torch.channels_last), labels


def autocast(enabled: bool = True) -> torch.autocast:
    return torch.autocast("cuda", torch.bfloat16, enabled, cache_enabled=False)


def train_pass(model: nn.Module, data: tuple, in_bf16: bool = True) -> tuple[torch.Tensor, ...]:
    model.zero_grad()
    with autocast(in_bf16):
        output = model(data[0])
        loss = nn.functional.cross_entropy(output, data[1])
    loss.backward()
    return output.detach(), loss.detach()


def time_passes(model: nn.Module) -> Times:
    data = batch()

    def median_ms(run: Callable[[], object]) -> float:
        marks = []
        for _ in range(ROUNDS + 1):  # the first round warms up
            for _ in range(PASSES_A_ROUND):
                run()
            torch.cuda.synchronize()
            marks.append(time.perf_counter())
        return statistics.median(b - a for a, b in pairwise(marks)) * 1e3 / PASSES_A_ROUND

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        plain_ms = median_ms(lambda: train_pass(model, data))
    with torch.cuda.graph(graph, stream=stream):
        train_pass(model, data)
    return Times(median_ms(graph.replay), plain_ms)


def serve_compiled(name: str, connection: Connection) -> None:
    model, started = torch.compile(build(name)), time.monotonic()
    train_pass(model, batch())
    torch.cuda.synchronize()
    connection.send(time.monotonic() - started)
    connection.recv()
    connection.send(time_passes(model))


def tune(client: Client, models: list[nn.Module], seconds: float) -> None:
    """Tunes the problems that Tunery has its own kernels for, and stops when the time is up."""
    with autocast():
        found = [text for model in models for text in tunery.torch.problems(model, batch()[0])]
    libraries = client.local_device().device.libraries
    texts = [a.problem for a in client.best_many(set(found)) if a.implementation not in libraries]
    started = time.monotonic()
    job = client.submit(texts, total_budget=seconds)

    def stop_in_time(job: tunery.Job) -> None:
        if time.monotonic() - started > seconds:
            client.cancel(job)

    tuned = sum(task.result is not None for task in client.wait(job, stop_in_time).tasks)
    client.close()
    print(f"{tuned} of {len(texts)} problems tuned in {time.monotonic() - started:.0f} s")


def follow(model: nn.Module, state: dict, in_bf16: bool) -> tuple[dict, list[float]]:
    """The first step's results from a given state, and the loss of each step."""
    model.load_state_dict(state)
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    optimizer = torch.optim.SGD(model.parameters(), lr=0.005, momentum=0.9)
    batches, first, losses = [batch(seed) for seed in range(4)], {}, []
    for step in range(STEPS):
        output, loss = train_pass(model, batches[step % len(batches)], in_bf16)
        if step == 0:
            statistics_ = [each for each in model.buffers() if each.is_floating_point()]
            first["outputs"] = output.float().flatten()
            first["gradients"] = torch.cat([each.grad.flatten() for each in model.parameters()])
            first["running statistics"] = torch.cat(statistics_)
        optimizer.step()
        losses.append(loss)
    return first, torch.stack(losses).tolist()


def compare_accuracy(eager: nn.Module, ours: nn.Module, state: dict) -> None:
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        exact, exact_losses = follow(eager, state, in_bf16=False)
    print(f"  float32 loss at every 7th step: {' '.join(f'{x:.2f}' for x in exact_losses[::7])}")
    for side, model in (("PyTorch", eager), ("Tunery", ours)):
        first, losses = follow(model, state, in_bf16=True)
        errors = (f"{k} {(first[k] - v).norm() / v.norm():.3g}" for k, v in exact.items())
        gap = statistics.mean(abs(a - b) for a, b in zip(losses, exact_losses, strict=True))
        print(f"  {side} in bf16, error against float32: {', '.join(errors)}")
        print(f"    loss {' '.join(f'{x:.2f}' for x in losses[::7])}, mean gap {gap:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(TARGETS), metavar="MODEL")
    parser.add_argument("--tuning", type=float, default=300, help="seconds for all models")
    parser.add_argument("--report", help="a file for each model's report")
    options = parser.parse_args()

    context, peers = multiprocessing.get_context("spawn"), {}
    for name in options.models:
        peers[name], theirs = context.Pipe()
        # Not a daemon, since it starts compilers. It ends when the pipe closes.
        context.Process(target=serve_compiled, args=(name, theirs)).start()
        theirs.close()
    try:
        run(options, peers)
    finally:
        for connection in peers.values():
            connection.close()


def run(options: argparse.Namespace, peers: dict[str, Connection]) -> None:
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    client, models = Client(), {name: build(name) for name in options.models}
    states = {name: copy.deepcopy(model.state_dict()) for name, model in models.items()}
    if options.tuning:
        tune(client, list(models.values()), options.tuning)
    compile_s = {name: connection.recv() for name, connection in peers.items()}
    optimized = {}
    for name, model in models.items():
        started = time.monotonic()
        with autocast():
            ours = tunery.torch.optimize(copy.deepcopy(model), batch()[0], client=client, budget=0)
        print(
            f"{name}: optimize {time.monotonic() - started:.0f} s, compile {compile_s[name]:.0f} s"
        )
        optimized[name] = ours
        if options.report:
            with Path(options.report).open("a") as file:
                print(name, tunery.torch.report(ours), sep="\n", file=file)
        peers[name].send("time")
        compiled, eager, tuned = peers[name].recv(), time_passes(model), time_passes(ours)
        for place, method in enumerate(("graph", "no graph")):
            over_eager, over_compiled = (each[place] / tuned[place] for each in (eager, compiled))
            print(
                f"  {method:8}  eager {eager[place]:.2f} ms, compiled {compiled[place]:.2f} ms, "
                f"Tunery {tuned[place]:.2f} ms: {over_eager:.2f}x and {over_compiled:.2f}x"
                + (f" (targets {TARGETS[name]})" if name in TARGETS and method == "graph" else "")
            )
    for name, model in models.items():
        print(name)
        compare_accuracy(model, optimized[name], states[name])


if __name__ == "__main__":
    main()
