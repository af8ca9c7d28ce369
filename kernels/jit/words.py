"""Eight bytes at a time, in compiled code. A loop over a short string's bytes mispredicts its end."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.cpython.unsafe.numbers import trailing_zeros

from .compiling import inlined
from .simd import Code, intrinsic

Bytes = Any  # a contiguous array of uint8
Word = Any  # a uint64, whose lowest byte is the first
WORD = 8
_ONES = np.uint64(0x0101010101010101)
HIGH_BITS = np.uint64(0x80) * _ONES


def word_of(text: bytes) -> Word:
    return np.uint64(int.from_bytes(text, "little"))


def _address(context: Code, builder: Code, signature: Code, arguments: Code) -> Code:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(64).as_pointer())


@intrinsic
def _load_word(_: Code, text: Code, at: Code) -> Code:
    def emit(context: Code, builder: Code, signature: Code, arguments: Code) -> Code:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    return types.uint64(text, types.intp), emit


@intrinsic
def store_word(_: Code, text: Code, at: Code, word: Code) -> Code:
    """`text` must have room for all eight bytes."""

    def emit(context: Code, builder: Code, signature: Code, arguments: Code) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=1)

    return types.void(text, types.intp, types.uint64), emit


@inlined
def word_at(text: Bytes, at: int) -> Word:
    """With zeros past the end, and all zeros before the start."""
    if 0 <= at <= len(text) - WORD:
        return _load_word(text, at)
    word = np.uint64(0)
    for index in range(len(text) - 1, at - 1 if at >= 0 else len(text), -1):
        word = word << np.uint64(8) | text[index]
    return word


@inlined
def first_bytes(word: Word, count: int) -> Word:
    return word if count >= WORD else word & (np.uint64(1) << np.uint64(8 * count)) - np.uint64(1)


@inlined
def escapes_in(word: Word) -> Word:
    """Marks, by its high bit, the first byte that JSON must escape. Marks after it mean nothing."""
    quotes, backslashes = word ^ _ONES * np.uint64(ord('"')), word ^ _ONES * np.uint64(ord("\\"))
    return (_below(word, 0x20) | _below(quotes, 1) | _below(backslashes, 1)) & HIGH_BITS


@inlined
def _below(word: Word, limit: int) -> Word:
    return (word - _ONES * np.uint64(limit)) & ~word


@inlined
def before_mark(marks: Word) -> int:
    """How many bytes come before the first marked one; eight if there is none."""
    return np.int64(trailing_zeros(marks)) >> 3  # pyright: ignore
