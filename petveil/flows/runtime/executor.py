"""What `Workers` needs of the place where jobs run."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

from petveil.stages.attempt import Fault, Sealed

#: At Python's own threshold, the search for garbage takes a third of the time of importing Prefect or Dask.
OBJECTS_BETWEEN_COLLECTIONS = 200_000
#: With smaller thresholds, glibc hands every freed array back to the kernel, to be paged in again for the next scan.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": 128 << 20, "MALLOC_MMAP_THRESHOLD_": 32 << 20}
WORKER_DIED = Fault("its worker died while working on it, perhaps for lack of memory")
CONNECTION_LOST = Fault("the connection to the Dask cluster was lost", is_outside=True)


class Executor(Protocol):
    """Workers that each do one job at a time. Any method raises ConnectionError once they are out of reach."""

    def slots(self) -> int:
        """How many workers there are now."""

    def start(self, function: Callable[..., Any], arguments: Sealed) -> Future[Any]:
        """The future's result is what `attempt` returned, or a `Fault` if the job never came back."""

    def stop_if_overdue(self, job: Future[Any], timeout: float) -> float:
        """The seconds that the job has left. With none left, its worker is replaced."""
