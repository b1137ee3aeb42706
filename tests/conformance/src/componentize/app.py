"""A component that runs the script in its first argument, as `python3 -c` does."""

# A component holds only the modules that were imported when it was made.
import encodings.cp437, encodings.idna
import hashlib, json, os, pathlib, select, shutil, socket, sys, time, zipfile

from wit_world import exports


class Run(exports.Run):
    def run(self):
        exec(sys.argv[1], {})
        sys.stdout.flush()
