"""Trains a small classifier on three spirals, with DistributedDataParallel. It downloads nothing."""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

CLASSES = 3


def spirals(points: int) -> TensorDataset:
    """The same on every rank; the sampler gives each its own share."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(CLASSES, (points,), generator=generator)
    radius = torch.rand(points, generator=generator)
    noise = 0.2 * torch.randn(points, generator=generator)
    angle = 8 * radius + labels * 2 * torch.pi / CLASSES + noise
    return TensorDataset(torch.stack([radius * angle.cos(), radius * angle.sin()], dim=1), labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    epochs = parser.parse_args().epochs

    on_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    else:
        torch.set_num_threads(1)  # the nodes may share a machine
    dist.init_process_group("nccl" if on_gpu else "gloo")

    data = spirals(8192)
    sampler = DistributedSampler(data)
    batches = DataLoader(data, batch_size=64, sampler=sampler)
    layers = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, CLASSES))
    model = nn.parallel.DistributedDataParallel(layers.to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    for epoch in range(1, epochs + 1):
        sampler.set_epoch(epoch)
        total = torch.zeros((), device=device)
        for points, labels in batches:
            loss = nn.functional.cross_entropy(model(points.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        dist.all_reduce(total)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {total.item() / len(batches) / dist.get_world_size():.4f}")

    checksum = sum(parameter.sum().item() for parameter in model.parameters())
    print(f"rank {dist.get_rank()} of {dist.get_world_size()}: weights sum to {checksum:.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
