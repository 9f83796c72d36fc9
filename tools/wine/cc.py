"""The C compiler under Wine, where `zig.exe` cannot lock its cache. It hands the job to `LINUX_CC`.

Wine starts a Linux program, but neither waits for it nor passes on its output. So both come back in files.
"""

import ctypes
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

unix_name = ctypes.CDLL("kernel32").wine_get_unix_file_name
unix_name.argtypes, unix_name.restype = [ctypes.c_wchar_p], ctypes.c_char_p


def on_linux(word):
    return unix_name(word).decode() if Path(word).is_absolute() else word


# The Linux shell may still be in the folder when its status appears.
with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
    folder = Path(name)
    command = shlex.join([*json.loads(os.environ["LINUX_CC"]), *map(on_linux, sys.argv[1:])])
    script = f"cd {shlex.quote(on_linux(name))}; {command} >output 2>&1; echo $? >draft; mv draft status\n"
    (folder / "job.sh").write_bytes(script.encode())
    subprocess.run(["cmd", "/c", "start", "/unix", "/bin/sh", on_linux(str(folder / "job.sh"))], check=True)
    while not (folder / "status").exists():
        time.sleep(0.05)
    sys.stderr.write((folder / "output").read_text())
    sys.exit(int((folder / "status").read_text()))
