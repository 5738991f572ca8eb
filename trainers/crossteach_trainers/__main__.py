"""Run a job without Ray or MLflow: `python -m crossteach_trainers job.json`, alone or under torchrun."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from .config import from_dict
from .engine import collectives
from .engine.events import as_json
from .engine.job import Job
from .engine.run import Run


def main(job_file: str) -> None:
    """Print each event as a line of JSON."""
    job = from_dict(Job, json.loads(Path(job_file).read_bytes()))
    if "RANK" in os.environ:
        on_gpu = job.config.run.device != "cpu" and torch.cuda.is_available()
        if on_gpu:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl" if on_gpu else "gloo")
    for event in Run(job).events():
        if collectives.rank() == 0:
            print(json.dumps(as_json(event)), flush=True)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
