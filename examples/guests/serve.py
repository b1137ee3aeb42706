"""Imports what scripts will need, and then runs the one on standard input."""

import json, os, random, re, sys, traceback

sys.stdout.reconfigure(line_buffering=True)
script: str = sys.stdin.read()  # The snapshot is taken here.
random.seed()  # Fresh entropy, or every run would get the same numbers.
status: int = 0
try:
    exec(script, {"__name__": "__main__"})
except Exception:
    traceback.print_exc()
    status = 1
sys.stdout.flush()
os._exit(status)  # Python's own shutdown would take longer than the script.
