"""Compiles one CUDA source to PTX with NVRTC, which needs no GPU and no toolkit.

usage: compile_ptx.py LIBNVRTC ARCHITECTURE SOURCE.cu OUTPUT.ptx
"""

import ctypes
import sys
from pathlib import Path

library, architecture = Path(sys.argv[1]), sys.argv[2]
source, output = Path(sys.argv[3]), Path(sys.argv[4])
# NVRTC loads its built-in headers by name, and would not find them in this folder.
for built_ins in library.parent.glob("libnvrtc-builtins.so*"):
    ctypes.CDLL(str(built_ins))
nvrtc = ctypes.CDLL(str(library))
program = ctypes.c_void_p()


def fetch(what: str) -> bytes:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, text)
    return text.value


options = [
    f"--gpu-architecture={architecture}",
    "--std=c++17",
    f"--include-path={source.parent}",
]
encoded = (ctypes.c_char_p * len(options))(*map(str.encode, options))
name = source.name.encode()
if nvrtc.nvrtcCreateProgram(
    ctypes.byref(program), source.read_bytes(), name, 0, None, None
):
    sys.exit("NVRTC did not start")
failed = nvrtc.nvrtcCompileProgram(program, len(options), encoded)
log = fetch("ProgramLog").decode()
if failed or log:
    sys.exit(log or "NVRTC failed")
output.write_bytes(fetch("PTX"))
