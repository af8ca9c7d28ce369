"""Files of named arrays, written durably and read by memory-mapping."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

_DTYPES = {"F64": "f8", "F32": "f4", "F16": "f2", "I64": "i8", "I32": "i4", "U8": "u1", "BOOL": "?"}


def write_arrays(file: Path, arrays: Mapping[str, np.ndarray]) -> None:
    file.touch()
    mode = file.stat().st_mode
    try:
        safetensors.numpy.save_file({name: np.asarray(a, order="C") for name, a in arrays.items()}, file)
    except SafetensorError as error:
        raise OSError(str(error)) from error
    file.chmod(mode)  # safetensors writes for the owner alone, but a server often runs as someone else


def map_arrays(file: Path) -> dict[str, np.ndarray]:
    """A safetensors file as read-only views of one shared mapping, which its own reader does not offer."""
    try:
        with safe_open(file, "numpy"):  # checks the header against the file's size
            raw = np.asarray(np.memmap(file, np.uint8, "r"))
    except SafetensorError as error:
        raise ValueError(f"{file.name} is damaged or cut off ({error})") from error
    start = 8 + int.from_bytes(raw[:8], "little")
    header = json.loads(raw[8:start].tobytes())
    header.pop("__metadata__", None)
    return {
        name: raw[start:][slice(*entry["data_offsets"])].view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in header.items()
    }


def flush(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
