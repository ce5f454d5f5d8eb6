"""http_load.py MODE PORT CONNECTIONS ROUNDS FILE...: fetches the files over keep-alive connections.

Each reply must equal the local file of that name. It prints "loaded" when every connection has done its rounds and is
still open. What follows depends on the mode:

    steady         Nothing.
    reload         Each goes on until a reply says that the server closes it, and a new one has done the rounds too.
    abrupt-reload  The same, but the server may also close it between two requests.
"""
import http.client
import os
import sys
import threading
import traceback
from pathlib import Path

mode, (port, connections, rounds) = sys.argv[1], map(int, sys.argv[2:5])
files = {name: Path(name).read_bytes() for name in sys.argv[5:]}
all_connected = threading.Barrier(connections)
all_loaded = threading.Barrier(connections, action=lambda: print("loaded", flush=True))


def fetch_all(link):
    """Returns whether the server has kept the connection open."""
    for name, content in files.items():
        is_reused = link.sock is not None
        try:
            link.request("GET", f"/{name}")
            reply = link.getresponse()
        except ConnectionError:
            if not is_reused or mode != "abrupt-reload":
                raise
            link.close()
            return False
        body = reply.read()
        assert reply.status == 200, f"{name}: {reply.status} {reply.reason}"
        assert body == content, f"{name}: wrong bytes"
        if reply.will_close:
            return False
    return True


def do_rounds(link):
    return all(fetch_all(link) for _ in range(rounds))


def converse():
    link = http.client.HTTPConnection("127.0.0.1", port)
    link.connect()
    all_connected.wait()
    assert do_rounds(link), "the server closed a connection"
    all_loaded.wait()
    if mode != "steady":
        while fetch_all(link):
            pass
        while not do_rounds(link):  # Another of the old workers may have accepted it.
            pass
    link.close()


def fail(error):
    """Ends the process, since the other threads would wait at a barrier for ever."""
    traceback.print_exception(error.exc_value)
    os._exit(1)


threading.excepthook = fail
threads = [threading.Thread(target=converse) for _ in range(connections)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print("all fetched")
