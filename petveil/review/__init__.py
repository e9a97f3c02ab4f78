"""The web app in which a custodian looks at scans and decides on them."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import threading


def serve(
    out: str | os.PathLike[str], *, by: str | None = None, port: int = 0, stop: threading.Event | None = None
) -> None:
    """Serve the app on loopback until Ctrl-C, SIGTERM or `stop` is set. Its secret link is printed."""
    import secrets
    import threading

    from petveil import web
    from petveil.review.app import make_app
    from petveil.review.desk import Desk
    from petveil.review.layers import warm_up
    from petveil.review.runs import Runs
    from petveil.storage.files import locate

    desk, token = Desk(locate(out)), secrets.token_hex(24)
    threading.Thread(target=warm_up, daemon=True).start()
    with web.listen(web.LOOPBACK, port, "--port") as listener, Runs(desk.out, desk.store) as runs:
        print("Open this link. It shows faces, so keep it to yourself:", flush=True)
        print(f"  http://{web.LOOPBACK}:{listener.getsockname()[1]}/#{token}", flush=True)
        print("Each decision is saved as it is made. Ctrl-C stops the server.", flush=True)
        web.serve_until_stopped(make_app(desk, runs, token, by), listener, stop)
