"""Model files. Large weights stay where they are on disk until they are read or copied."""

from .layout import model_digest
from .protos import from_proto, to_proto
from .read import StoredModel, load, tensor_names
from .spilling import spill
from .tensors import digest, sample
from .write import save, write_scratch

__all__ = [
    "StoredModel",
    "digest",
    "from_proto",
    "load",
    "model_digest",
    "sample",
    "save",
    "spill",
    "tensor_names",
    "to_proto",
    "write_scratch",
]
