"""How a flow says what it is doing, so that its logic is the same whether or not anyone watches."""

from collections.abc import Callable

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}


class Tracker:
    """This one only does the work. `PrefectTracker` also shows it."""

    is_watched = False

    def __init__(self) -> None:
        #: Told the flow run's id as it starts, if it is watched.
        self.on_start: Callable[[str], None] = lambda _: None

    def flow[Result](
        self,
        name: str,
        body: Callable[[], Result],
        *,
        trouble: Callable[[Result], str | None] = lambda _: None,
    ) -> Result:
        """Run `body` as a flow, which is shown as failed if `trouble` names any."""
        return body()

    def task[Result](
        self, label: str, wait: Callable[[], Result], *, trouble: Callable[[Result], str | None] = lambda _: None
    ) -> Result:
        """Run `wait` as a task called `label`, which must hold no path or patient id."""
        return wait()

    def progress(self, description: str) -> Callable[[float], None]:
        """A way to move a watcher's progress bar, from 0 to 1."""
        return lambda _: None

    def end_dead_run(self, run_id: str) -> None:
        """Call inside a flow, for an earlier run whose process is known to be gone."""
