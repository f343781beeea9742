"""Turns a fuzzer's bytes into decisions. When the bytes run out, each is the first option."""

import struct

EDGES = [2**bits for bits in (7, 8, 11, 15, 16, 24, 30, 31, 32, 53, 62, 63, 64, 127, 128, 1024)]


class Choices:
    def __init__(self, data):
        self._bytes = iter(data)

    def below(self, count):
        return next(self._bytes, 0) % count

    def among(self, options):
        return options[self.below(len(options))]

    def one_in(self, count):
        return self.below(count) == count - 1

    def raw(self, count):
        return bytes(self.below(256) for _ in range(count))

    def small(self):
        return self.below(10)

    def integer(self):
        """Any size, and often next to a power of two or to a tie between two floats."""
        if self.one_in(4):
            return int.from_bytes(self.raw(8), signed=True, byteorder="little")
        edge = self.among(EDGES)
        tie = edge >> self.among([2000, 8, 11, 24, 53])
        return self.among([1, -1]) * (edge + tie + self.below(3) - 1)

    def int64(self):
        return (self.integer() + 2**63) % 2**64 - 2**63

    def real(self):
        return struct.unpack("d", self.raw(8))[0] if self.one_in(3) else self.below(40) / 4 - 2

    def length(self):
        """Now and then longer than the blocks in which rows are read."""
        return self.among([5, 9, 17, 130]) if self.one_in(24) else self.below(4)

    def data_dims(self, depth):
        return (*[dim for dim in range(depth - 1) if not self.one_in(3)], depth - 1)
