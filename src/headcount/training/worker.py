"""The process of one rank: `python -m headcount.training.worker`.

The launcher writes the job to standard input as one JSON line and then holds it open. Standard error is the run's log.
Standard output carries only the outcome, as one JSON line, which gets through even when the disk is full.
"""

import errno
import json
import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from typing import NoReturn

from filelock import Timeout

from headcount.errors import UserError
from headcount.job import Job, Request
from headcount.training.outcomes import Diverged, Interrupted


def stop_with_launcher() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def outcome_of(error: BaseException, job: Job) -> tuple[str, str]:
    if isinstance(error, Diverged):
        return "diverged", str(error)
    if isinstance(error, Interrupted | KeyboardInterrupt | SystemExit):
        return "interrupted", str(error) or "stopped by a signal"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "failed", f"the disk that holds {job.path} is full; free some space and repeat the command"
    message = (str(error).strip().splitlines() or [""])[0]
    return "failed", message if isinstance(error, UserError) else f"{type(error).__name__}: {message}"


def main() -> NoReturn:
    report = os.dup(1)
    os.dup2(2, 1)
    message = json.loads(sys.stdin.readline())
    job = Job(**{**message["job"], "evaluations": [Request(**request) for request in message["job"]["evaluations"]]})
    rank, lock = int(os.environ.get("RANK", 0)), job.run.lock()
    threading.Thread(target=stop_with_launcher, daemon=True).start()
    status, cause = "done", ""
    try:
        if rank == 0:
            # `headcount status` holds the lock for an instant.
            lock.acquire(timeout=-1 if message["wait"] else 0.5)
        # Another launch may have got there while this one waited.
        if message["wait"] or job.ranks > 1 or not job.is_settled():
            from headcount.training.work import work

            work(job, rank, message["rendezvous"])
    except Timeout:
        status = "busy"
    except BaseException as error:
        status, cause = outcome_of(error, job)
        with suppress(OSError):
            print(traceback.format_exc() if status == "failed" else cause, file=sys.stderr, flush=True)
        if rank == 0:
            with suppress(OSError):
                job.run.end(status, cause)
    with suppress(OSError):
        os.write(report, json.dumps({"status": status, "cause": cause}).encode())
    with suppress(OSError):
        sys.stdout.flush()
    # Tearing the interpreter down takes a second, and waits for ranks that may be gone.
    os._exit({"done": 0, "interrupted": 143}.get(status, 1))


if __name__ == "__main__":
    main()
