"""The two sides of a comparison, as processes that take turns."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Server:
    """A side that answers lines. Between them it is stopped, or its idle threads would keep spinning."""

    process: "subprocess.Popen[str]"
    greeting: str = field(init=False)

    def __post_init__(self) -> None:
        self.greeting = self.answer()

    def answer(self) -> str:
        assert self.process.stdout
        line: str = self.process.stdout.readline()
        if not line:
            sys.exit(f"{self.process.args!r} has failed")
        self.process.send_signal(signal.SIGSTOP)
        return line.strip()

    def ask(self, *words: object) -> str:
        self.process.send_signal(signal.SIGCONT)
        print(*words, file=self.process.stdin, flush=True)
        return self.answer()


@contextmanager
def serving(threads: int, *command: str | Path) -> Iterator[Server]:
    environment = os.environ | {"TAPE_NUM_THREADS": str(threads), "PYTHONPATH": str(Path(__file__).parent)}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        try:
            yield Server(process)
        finally:
            process.kill()
