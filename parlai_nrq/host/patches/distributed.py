"""multiprocessing_train and distributed_train without GPUs, and without SLURM."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from parlai_nrq.errors import NrqError
from parlai_nrq.host.patches.wrapping import Function, around


def _uses_gloo() -> bool:
    return dist.is_initialized() and dist.get_backend() == "gloo"


def run_on_cpus(distributed: Any) -> None:
    """ParlAI hard-codes NCCL and CUDA tensors."""

    @around(distributed, "all_gather_list")
    def _(stock: Function, data: Any) -> list:
        if not _uses_gloo():
            return stock(data)
        gathered = [None] * dist.get_world_size()
        dist.all_gather_object(gathered, data)
        return gathered

    @around(distributed, "distributed_context")
    def _(
        stock: Function,
        rank: int,
        opt: dict,
        rank_offset: int = 0,
        gpu: int | None = None,
        init_method: str = "tcp://localhost:61337",
    ) -> Any:
        if torch.cuda.is_available() and not opt.get("no_cuda"):
            return stock(rank, opt, rank_offset, gpu, init_method)
        return _gloo_context(distributed, rank + rank_offset, opt, init_method)


@contextmanager
def _gloo_context(distributed: Any, rank: int, opt: dict, init_method: str) -> Iterator[dict]:
    opt = copy.deepcopy(opt)
    opt["rank"], opt["gpu"] = rank, -1
    opt.setdefault("override", {})["gpu"] = -1
    workers, threads = opt["distributed_world_size"], torch.get_num_threads()
    stock_init = DistributedDataParallel.__init__

    @around(DistributedDataParallel, "__init__")
    def _(stock: Function, *args: Any, **kwargs: Any) -> None:
        stock(*args, **kwargs | {"device_ids": None})  # ParlAI's agents pass [opt["gpu"]]

    if "OMP_NUM_THREADS" not in os.environ and "SLURM_PROCID" not in os.environ:
        torch.set_num_threads(max(1, threads // workers))
    with distributed.override_print(suppress=rank != 0 and not opt.get("verbose")):
        dist.init_process_group("gloo", init_method=init_method, world_size=workers, rank=rank)
        try:
            yield opt
            dist.barrier()
        finally:
            dist.destroy_process_group()
            torch.set_num_threads(threads)
            DistributedDataParallel.__init__ = stock_init  # type: ignore[method-assign]


def skip_join_on_cpus(fsdp: Any) -> None:
    """ParlAI's Join has no hooks to run, but makes a tensor on GPU -1."""

    @around(fsdp, "fsdp_join")
    def _(stock: Function, *joinables: Any) -> Any:
        return nullcontext() if _uses_gloo() else stock(*joinables)


def accept_torchrun(distributed: Any) -> None:
    """ParlAI finds its peers through SLURM alone, and needs to be told how many there are."""

    @around(distributed, "slurm_distributed_context")
    def _(stock: Function, opt: dict) -> Any:
        environ = os.environ
        if "RANK" in environ and "WORLD_SIZE" in environ:
            opt["distributed_world_size"] = int(environ["WORLD_SIZE"])
            gpu = -1 if opt.get("model_parallel") else int(environ.get("LOCAL_RANK", 0))
            return distributed.distributed_context(int(environ["RANK"]), opt, 0, gpu, "env://")
        if "SLURM_JOB_NODELIST" not in environ:
            raise NrqError(
                "start this command with torchrun or srun; on one machine, use multiprocessing_train"
            )
        opt["distributed_world_size"] = opt["distributed_world_size"] or int(environ["SLURM_NTASKS"])
        return stock(opt)


def prepare_launch(script: Any) -> None:
    """The number of workers defaults to that of GPUs, even to none, and workers cannot build a dictionary."""

    @around(script, "launch_and_train")
    def _(stock: Function, opt: dict, port: int | None = None) -> Any:
        opt["distributed_world_size"] = opt["distributed_world_size"] or 2
        if "dict_file" in opt and (opt["dict_file"] or opt.get("model_file")):
            opt["dict_file"] = opt["dict_file"] or f"{opt['model_file']}.dict"
            script.single_train.build_dict(opt, skip_if_built=True)
        return stock(opt, port)
