"""The checksum, metadata and hash of a safetensors file, read without torch."""

import hashlib
import json
import zlib
from collections.abc import Buffer, Mapping
from pathlib import Path

from guitarbench.errors import GuitarbenchError


def compute_checksum(buffers: Mapping[str, Buffer], metadata: Mapping[str, str]) -> str:
    """Compute the CRC-32 of `metadata` and of each tensor's name and raw bytes."""
    crc = zlib.crc32(repr(sorted(metadata.items())).encode())
    for name in sorted(buffers):
        crc = zlib.crc32(buffers[name], zlib.crc32(name.encode(), crc))
    return f"{crc:08x}"


def inspect_weights(path: Path) -> tuple[dict[str, str], str]:
    """Verify the checksum. Return the metadata, and a hash of the file as it would be with no other metadata."""
    try:
        content = memoryview(path.read_bytes())
        header_end = 8 + int.from_bytes(content[:8], "little")
        header, data = json.loads(bytes(content[8:header_end])), content[header_end:]
        metadata = header.pop("__metadata__", {})
        buffers = {name: data[slice(*tensor["data_offsets"])] for name, tensor in header.items()}
        # Weights that other programs saved have no metadata, and so no checksum.
        if metadata and metadata.pop("checksum", None) != compute_checksum(buffers, metadata):
            raise ValueError("its checksum is wrong")
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise GuitarbenchError(f"{path} is corrupt or missing ({error}). Delete it, and train again.") from error
    header = {"__metadata__": {"checksum": compute_checksum(buffers, {})}} | header
    encoded = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    encoded += b" " * (-len(encoded) % 8)
    return metadata, hashlib.sha256(len(encoded).to_bytes(8, "little") + encoded + data).hexdigest()[:16]
