"""Files of named arrays, written durably and read in place."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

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
    return arrays_in(np.asarray(np.memmap(file, np.uint8, "r")), file.name)


def arrays_in(raw: np.ndarray, name: str) -> dict[str, np.ndarray]:
    """A safetensors file's bytes as views, which its own reader does not offer."""
    try:
        start = 8 + int.from_bytes(raw[:8], "little")
        header, data = dict(json.loads(raw[8:start].tobytes())), raw[start:]
        header.pop("__metadata__", None)
        arrays = {
            key: data[slice(*entry["data_offsets"])].view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
            for key, entry in header.items()
        }
        if sum(array.nbytes for array in arrays.values()) != len(data):
            raise ValueError("its size is not what its header says")
    except (ValueError, TypeError, LookupError) as error:
        raise ValueError(f"{name} is damaged or cut off ({error})") from error
    return arrays
