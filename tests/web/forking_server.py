"""Fork a workbench for each line of stdin, and print its process id and URL.

The children inherit the imported libraries, which take seconds to load.
"""

import os
import signal
import sys

import ivfkit.api.grading
import ivfkit.io.recordings.discovery
import ivfkit.web.server


def print_address(line):
    if line.startswith("The workbench is at"):
        print(os.getpid(), line.split()[-1], flush=True)


if __name__ == "__main__":
    child = None
    for _ in sys.stdin:
        if child:
            os.waitpid(child, 0)
        if not (child := os.fork()):
            ivfkit.web.server.serve(sys.argv[1], port=0, announce=print_address)
            os._exit(0)
    if child:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
