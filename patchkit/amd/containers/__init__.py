"""The files that hold AMD code. docs/amd.md describes what is followed in each."""

from patchkit.amd.containers.base import AmdFile
from patchkit.elf.image import Image

_EM_AMDGPU = 224
_OPENCL_1, _OPENCL_2 = range(1001, 1043), (0xAF5A, 0xAF5B)


def open_container(data: bytes) -> AmdFile | None:
    image = Image(data)
    if image.header.machine == _EM_AMDGPU:
        from patchkit.amd.containers.code_object import CodeObject

        return CodeObject(image)
    if image.header.machine in _OPENCL_1:
        from patchkit.amd.containers.opencl1 import OpenCl1File

        return OpenCl1File(image)
    if image.header.machine in _OPENCL_2:
        from patchkit.amd.containers.opencl2 import open_opencl2

        return open_opencl2(image)
    return None
