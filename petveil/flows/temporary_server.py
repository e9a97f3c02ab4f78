"""A Prefect server that lives as long as its parent holds its standard input open, so even kill -9 leaves none.

Run as `python -m petveil.flows.temporary_server SOCKET_DESCRIPTOR`, with PREFECT_HOME a folder of its own.
"""

import asyncio
import gc
import os
import shutil
import socket
import sys
import threading


def _leave_with_parent() -> None:
    sys.stdin.buffer.read()
    shutil.rmtree(os.environ["PREFECT_HOME"], ignore_errors=True)
    os._exit(0)


async def _serve(listener: socket.socket) -> None:
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface
    from sqlalchemy.schema import CreateIndex, CreateTable

    database = provide_database_interface()
    # Replaying Prefect's migrations on an empty database takes seconds, and ends in these same tables.
    async with (await database.engine()).begin() as connection:
        for table in database.Base.metadata.tables.values():
            await connection.execute(CreateTable(table))
            for index in table.indexes:  # some are declared twice, which `create_all` refuses
                await connection.execute(CreateIndex(index, if_not_exists=True))
    config = uvicorn.Config(create_app(ephemeral=True), log_level="error", lifespan="on")
    gc.freeze()
    gc.enable()
    await uvicorn.Server(config).serve([listener])


if __name__ == "__main__":
    gc.disable()  # start-up makes no garbage worth the search
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1]))))
