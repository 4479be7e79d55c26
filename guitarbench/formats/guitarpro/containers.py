"""The XML inside a .gp (a zip) and a .gpx (a compressed file system)."""

import struct
import zipfile
import zlib
from typing import BinaryIO

from guitarbench.errors import GuitarbenchError

MAX_UNPACKED_BYTES = 50_000_000
SECTOR_BYTES = 4096
ZIP_ENCRYPTED_FLAG = 1
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
# Each byte with its bits reversed, since distances and lengths come low bit first.
_BYTE_REVERSED = [int(f"{byte:08b}"[::-1], 2) for byte in range(256)]


def create_corruption_error(cause: object) -> GuitarbenchError:
    return GuitarbenchError(f"it is corrupt ({cause}). Save it again from Guitar Pro, or download it again")


def create_locked_error() -> GuitarbenchError:
    return GuitarbenchError("it is locked with a password. Open it and save an unlocked copy")


def _check_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise GuitarbenchError(
            f"it unpacks to {size:,} bytes, over the limit of {MAX_UNPACKED_BYTES:,}. Check that it is the right file"
        )


def read_zip_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Read a member of limited size. Raise `KeyError` if it is missing, or one of `ZIP_ERRORS`."""
    member = archive.getinfo(name)
    if member.flag_bits & ZIP_ENCRYPTED_FLAG:
        raise create_locked_error()
    _check_size(member.file_size)
    # The other methods can inflate one block past any limit.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is not compressed with deflate")
    with archive.open(member) as file:
        return file.read(member.file_size + 1)


def extract_gp_xml(file: BinaryIO) -> bytes:
    try:
        with zipfile.ZipFile(file) as archive:
            return read_zip_member(archive, "Content/score.gpif")
    except KeyError:
        raise GuitarbenchError("it is a zip with no Guitar Pro 7 score. Unpack it, if it contains scores") from None
    except ZIP_ERRORS as error:
        raise create_corruption_error(error) from error


def extract_gpx_xml(content: bytes) -> bytes:
    disk = (_decompress_gpx(content) if content.startswith(b"BCFZ") else content)[4:]
    for start in range(SECTOR_BYTES, len(disk) - SECTOR_BYTES + 1, SECTOR_BYTES):
        entry_type, name, size = struct.unpack_from("<I127s9xI", disk, start)
        if entry_type == 2 and name.partition(b"\0")[0] == b"score.gpif":
            _check_size(size)
            # The size sets the length of the sector list, which may extend into the next sector.
            count = min(-(-size // SECTOR_BYTES), (len(disk) - start - 148) // 4)
            sectors = struct.unpack_from(f"<{count}I", disk, start + 148)
            return b"".join(disk[index * SECTOR_BYTES : (index + 1) * SECTOR_BYTES] for index in sectors if index)[
                :size
            ]
    raise create_corruption_error("it has no score.gpif; if it is locked with a password, save an unlocked copy")


def _decompress_gpx(content: bytes) -> bytes:
    size = int.from_bytes(content[4:8], "little")
    _check_size(size)
    output, position, end = bytearray(), 64, 8 * len(content)
    content += bytes(8)
    reverse, empty_count = _BYTE_REVERSED, 0
    while len(output) < size and position < end:
        # No instruction is longer than 35 bits, so each is within these 40.
        first = position >> 3
        bits = int.from_bytes(content[first : first + 6]) >> (8 - (position & 7)) & 0xFF_FFFF_FFFF
        if bits >> 39:
            width = bits >> 35 & 15
            rest = bits >> 3
            operands = reverse[rest >> 24 & 255] | reverse[rest >> 16 & 255] << 8 | reverse[rest >> 8 & 255] << 16
            operands |= reverse[rest & 255] << 24
            mask = (1 << width) - 1
            distance = operands & mask
            count = min(distance, operands >> width & mask)
            if distance > len(output):
                raise create_corruption_error(f"byte {first:,} refers to data before the start")
            output += output[len(output) - distance : len(output) - distance + count]
            position += 5 + 2 * width
        else:
            count = (bits >> 38 & 1) | (bits >> 36 & 2)
            output += (bits >> 13 & 0xFFFFFF).to_bytes(3)[:count]
            position += 3 + 8 * count
        empty_count += not count
        if empty_count > 100_000:
            raise create_corruption_error(f"nothing unpacks from around byte {first:,}")
    return bytes(output)
