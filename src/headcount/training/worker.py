"""The process of one rank: `python -m headcount.training.worker SOCKET`.

The launcher sends the job over the socket, and the worker answers with its outcome, which gets through even when the
disk is full. The launcher then records it and hangs up. If it hangs up earlier, it has died, and the worker stops.
"""

import json
import os
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from typing import NoReturn

from headcount.errors import UserError
from headcount.job import Job, Outcome, Request
from headcount.tracking import Tracker
from headcount.training import stopping
from headcount.training.outcomes import Diverged, Interrupted

# Time enough to finish an update and save it. A worker that takes longer is waiting for a rank that has gone.
ORPHAN_SECONDS = 600


def stop_on_hang_up(launcher: socket.socket, hung_up: threading.Event) -> None:
    with suppress(OSError):
        launcher.recv(1)
    hung_up.set()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(ORPHAN_SECONDS)
    os._exit(1)


def attempt(job: Job, rendezvous: str, tracker: Tracker) -> Outcome:
    try:
        try:
            from headcount.training.work import work

            work(job, int(os.environ["RANK"]), rendezvous, tracker)
        finally:
            stopping.ignore()
    except Diverged as error:
        return Outcome("diverged", str(error))
    except (Interrupted, KeyboardInterrupt) as error:
        return Outcome("interrupted", str(error) or "stopped by a signal")
    except BaseException as error:
        if not isinstance(error, UserError):
            with suppress(OSError):
                traceback.print_exc()
        return job.failure(error)
    return Outcome("done")


def main() -> NoReturn:
    launcher, hung_up, tracker = socket.socket(fileno=int(sys.argv[1])), threading.Event(), Tracker()
    launcher.set_inheritable(False)
    fields, rendezvous = json.loads(launcher.makefile("rb").readline())
    job = Job(**{**fields, "evaluations": [Request(**request) for request in fields["evaluations"]]})
    threading.Thread(target=stop_on_hang_up, args=(launcher, hung_up), daemon=True).start()
    outcome = attempt(job, rendezvous, tracker)
    with suppress(OSError):
        if os.environ["RANK"] == "0" or outcome.status == "failed":
            print(": ".join(filter(None, [outcome.status.capitalize(), outcome.cause])))
    with suppress(OSError):
        launcher.sendall(json.dumps(outcome).encode())
    exit_code = {"done": 0, "interrupted": 143}.get(outcome.status, 1)
    tracker.finish(exit_code)
    # The other ranks fail as soon as this one is gone, and the true cause must be on record by then.
    hung_up.wait()
    # Tearing the interpreter down takes a second, and waits for ranks that may be gone.
    os._exit(exit_code)


if __name__ == "__main__":
    main()
