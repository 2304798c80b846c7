"""Jobs for real launchers, and two that look other than they are: `launched.py SHAPE`."""

import os
import socket
import sys

from train import allocate, ready, rest


def lightning():
    """Two ranks share the GPU, which gloo allows. Rank 0 starts the other."""
    # Where mpi4py is installed, Lightning starts Open MPI's `orted`, whose open port leaves the rank a suspect.
    sys.modules["mpi4py"] = None
    import lightning as pl
    import torch

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 4)

        def training_step(self, *_):
            ready()
            rest()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    devices = [torch.device("cuda", 0)] * 2
    strategy = pl.pytorch.strategies.DDPStrategy(process_group_backend="gloo", parallel_devices=devices)
    trainer = pl.Trainer(accelerator="gpu", strategy=strategy, logger=False, enable_checkpointing=False)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(8, 4)))


def pool():
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    workers = ProcessPoolExecutor(2, get_context("fork"), lambda: (allocate(1), ready()))
    workers.submit(int).result()
    rest()


def helper():
    allocate(1)
    if os.fork() == 0:
        ready()
        rest()
    os._exit(0)


def hung_rank():
    """Under torchrun. Two NCCL ranks can share a GPU if each seems to be on a host of its own."""
    os.environ |= {"NCCL_HOSTID": f"rank{os.environ['RANK']}", "NCCL_SOCKET_IFNAME": "lo"}
    import torch
    import torch.distributed as collective

    collective.init_process_group("nccl")
    data = torch.ones(1024, device="cuda")
    collective.all_reduce(data)
    torch.cuda.synchronize()
    ready()
    if collective.get_rank() == 0:
        collective.all_reduce(data)
        torch.cuda.synchronize()
    rest()


def server():
    import torch

    listener = socket.create_server(("127.0.0.1", 0))
    with open(os.path.join(os.environ["SUITE_READY"], "port"), "w") as file:
        file.write(str(listener.getsockname()[1]))
    allocate(1)
    ready()
    while True:
        with listener.accept()[0] as client:
            client.sendall(b"%d" % torch.ones(8, device="cuda").sum().item())


if __name__ == "__main__":
    {shape.__name__: shape for shape in (lightning, pool, helper, hung_rank, server)}[sys.argv[1]]()
