"""What device a provider runs on, asked of its driver, so that software is never called a GPU."""

import contextlib
import ctypes
import struct
import sys
from typing import Any

_NAME_BYTES = 256
_VULKAN_INSTANCE_INFO = 1
_VULKAN_HARDWARE = (1, 2, 3)  # integrated, discrete and virtual GPUs
_VULKAN_PROPERTIES = struct.Struct(f"16xI{_NAME_BYTES}s")  # the device's type and name


def cuda_device() -> str:
    """The name of CUDA's first device, which is the one that onnxruntime takes."""
    name = ctypes.create_string_buffer(_NAME_BYTES)
    with contextlib.suppress(OSError):
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        if driver.cuInit(0) == 0:
            driver.cuDeviceGetName(name, _NAME_BYTES, 0)
    return name.value.decode(errors="replace") or "CUDA device 0"


def webgpu_device(listed: Any) -> tuple[str, bool]:
    """A device that onnxruntime lists, in words, and whether it is GPU hardware.

    onnxruntime lists the cards on the bus. On Linux the work goes to what Vulkan has a driver
    for, which may be software even beside a card.
    """
    is_gpu = listed.type.name == "GPU"
    if sys.platform == "linux":
        adapters = _vulkan_adapters()
        is_gpu = is_gpu and any(adapters.values())
        name = " or ".join(name for name, hardware in adapters.items() if hardware == is_gpu)
    else:
        name = listed.metadata.get("Description", listed.vendor)
    return (name if is_gpu else f"a software adapter, {name or 'unnamed'}"), is_gpu


def _vulkan_adapters() -> dict[str, bool]:
    """Whether each of Vulkan's devices is hardware, by name."""
    try:
        vulkan = ctypes.CDLL("libvulkan.so.1")
    except OSError:
        return {}
    instance, info = ctypes.c_void_p(), (ctypes.c_uint32 * 16)(_VULKAN_INSTANCE_INFO)
    if vulkan.vkCreateInstance(info, None, ctypes.byref(instance)) != 0:
        return {}
    handles = (ctypes.c_void_p * 64)()
    count = ctypes.c_uint32(len(handles))
    failed = vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) < 0
    adapters = {}
    for handle in [] if failed else handles[: count.value]:
        properties = ctypes.create_string_buffer(4096)  # VkPhysicalDeviceProperties takes 824
        vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), properties)
        kind, name = _VULKAN_PROPERTIES.unpack_from(properties)
        adapters[name.partition(b"\0")[0].decode(errors="replace")] = kind in _VULKAN_HARDWARE
    vulkan.vkDestroyInstance(instance, None)
    return adapters
