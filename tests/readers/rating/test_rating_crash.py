import random
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from petveil.readers.rating import records

READERS, PAIRS = 20, 28


def test_twenty_readers_and_three_kills_lose_and_double_nothing(bench, connect):
    bench.write(images=8, readers=READERS)
    servers, printed, acknowledged, retries = [], [], [], []
    last_kill = threading.Event()

    def start(port):
        program = "from petveil.cli import main; main()"
        command = [sys.executable, "-c", program, "readers", "collect", bench.file, "--port", str(port)]
        servers.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
        for line in servers[-1].stdout:
            printed.append(line)
            if found := re.match(r"Serving at http://127.0.0.1:(\d+)/", line):
                return int(found[1])
        raise AssertionError("".join(printed))

    def persist(request, *values, **scores):
        while True:
            try:
                return request(*values, **scores)
            except httpx.TransportError:
                if not servers:
                    raise
                retries.append(request)
                time.sleep(0.2)

    def read(name, reader):
        chance, turn = random.Random(name), persist(reader.begin)
        while turn["ticket"]:
            if turn["rated"] == PAIRS - 1:  # or a slow main thread would kill only servers that have no work left
                last_kill.wait()
            rim, overall = chance.randint(1, 9), chance.randint(1, 9)
            answer = persist(reader.answer, turn, rim=rim, overall=overall).raise_for_status()
            acknowledged.append((name, *reader.seen(turn), str(rim), str(overall), str(turn["rated"] + 1)))
            turn = answer.json()

    def wait_for(enough, events):
        while len(events) < enough and not any(reader.done() for reader in readers):
            time.sleep(0.002)

    def stored():
        return [tuple(row.values())[:6] for row in bench.rows()]

    with ThreadPoolExecutor(READERS) as pool:
        try:
            port = start(0)
            links = records.links(bench.file)
            readers = [pool.submit(read, name, connect(link)) for name, link in links.items()]
            for quarter in (1, 2, 3):
                wait_for(READERS * PAIRS * quarter / 4, acknowledged)
                servers[-1].kill()
                printed.append(servers[-1].communicate()[0])
                assert set(acknowledged) <= set(stored())
                if quarter == 3:
                    last_kill.set()
                    wait_for(1, retries)
                start(port)
            for reader in readers:
                reader.result()
        finally:
            last_kill.set()
            last = servers[-1]
            servers.clear()
            last.terminate()
            printed.append(last.communicate()[0])

    assert retries
    assert last.returncode == 0
    assert sorted(stored()) == sorted(acknowledged)
    assert len({(row[0], frozenset(row[1:3])) for row in acknowledged}) == len(acknowledged) == READERS * PAIRS
    assert not any(word in "".join(printed) for word in ["Traceback", *(link.split("#")[1] for link in links.values())])
