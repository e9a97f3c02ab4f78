"""How many workers this machine has room for. Dask knows of a container's limits, which Python does not."""

WORKER_BYTES = 1 << 30


def cores() -> int:
    from dask.system import CPU_COUNT

    return CPU_COUNT


def fitting_workers(most: int | None) -> int:
    """One a core, as memory allows, and no more than `most`."""
    if most == 1:
        return 1
    from distributed.system import MEMORY_LIMIT

    return max(1, min(cores(), MEMORY_LIMIT // (2 * WORKER_BYTES), most or cores()))
