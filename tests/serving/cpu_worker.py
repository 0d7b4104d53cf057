from vllm.v1.worker.cpu_worker import CPUWorker

from samebits.vllm import WorkerMixin


class Worker(WorkerMixin, CPUWorker):
    pass
