import os
import subprocess
import sys

import torch
from torch.nn import functional as F


def train_on_one_shard(folder, rank):
    generators, batch = torch.load(f"{folder}/job", weights_only=False)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    found = []
    for generator in generators:
        wrapped = torch.nn.parallel.DistributedDataParallel(generator)
        for _ in range(2):  # A weight that one step leaves out is only reported at the next.
            wrapped.zero_grad()
            scored = wrapped(*(part[rank::2] for part in batch))
            F.cross_entropy(scored.logits, scored.tokens, reduction="sum").backward()
        found.append([2 * weight.grad for weight in generator.parameters() if weight.requires_grad])
    torch.save(found, f"{folder}/{rank}")
    torch.distributed.destroy_process_group()


def test_two_processes_give_the_gradients_of_one(tiny, batch, tmp_path):
    generators = [tiny("flan", lora=True).train(), tiny("bart").train(), tiny("llama").train()]
    for generator in generators:
        generator.checkpoint_activations = True
    torch.save((generators, batch), tmp_path / "job")
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    workers = [subprocess.Popen([sys.executable, __file__, tmp_path, rank], env=loopback) for rank in "01"]
    try:
        assert [worker.wait(timeout=180) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    for generator, found in zip(generators, torch.load(tmp_path / "1"), strict=True):
        scored = generator(*batch)
        F.cross_entropy(scored.logits, scored.tokens, reduction="sum").backward()
        expected = [weight.grad for weight in generator.parameters() if weight.requires_grad]
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


if __name__ == "__main__":
    train_on_one_shard(sys.argv[1], int(sys.argv[2]))
