"""Just enough of the driver API to run a kernel on NumPy arrays."""

import ctypes

import numpy as np
from cuda.bindings import driver


def checked(result):
    status, *values = result
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(status.name)
    return values[0] if values else None


class Device:
    def __init__(self):
        """Raises if there is no driver or no GPU."""
        checked(driver.cuInit(0))
        device = checked(driver.cuDeviceGet(0))
        checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(device))))
        attribute = driver.CUdevice_attribute
        self.major = checked(
            driver.cuDeviceGetAttribute(
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device
            )
        )

    def run(self, cubin, name, grid, block, arguments):
        """Launch, and return each array's bytes afterwards. Other arguments are 32-bit integers."""
        image = np.frombuffer(cubin, np.uint8).copy()
        module = checked(driver.cuModuleLoadData(image.ctypes.data))
        function = checked(driver.cuModuleGetFunction(module, name.encode()))
        buffers, values = [], []
        for argument in arguments:
            if isinstance(argument, np.ndarray):
                pointer = checked(driver.cuMemAlloc(argument.nbytes))
                checked(driver.cuMemcpyHtoD(pointer, argument.ctypes.data, argument.nbytes))
                buffers.append((pointer, np.empty_like(argument)))
                values.append(np.array([int(pointer)], np.uint64))
            else:
                values.append(np.array([argument], np.int32))
        table = np.array([value.ctypes.data for value in values], np.uint64)
        checked(driver.cuLaunchKernel(function, *grid, 1, block, 1, 1, 0, 0, table.ctypes.data, 0))
        checked(driver.cuCtxSynchronize())
        for pointer, array in buffers:
            checked(driver.cuMemcpyDtoH(array.ctypes.data, pointer, array.nbytes))
            checked(driver.cuMemFree(pointer))
        checked(driver.cuModuleUnload(module))
        return [array.tobytes() for _, array in buffers]

    def link(self, cubin):
        """Link a relocatable cubin with the driver's own linker."""
        image = np.frombuffer(cubin, np.uint8).copy()
        state = checked(driver.cuLinkCreate(0, [], []))
        kind = driver.CUjitInputType.CU_JIT_INPUT_CUBIN
        checked(
            driver.cuLinkAddData(state, kind, image.ctypes.data, image.nbytes, b"object", 0, [], [])
        )
        status, address, size = driver.cuLinkComplete(state)
        checked((status,))
        linked = ctypes.string_at(int(address), size)
        checked(driver.cuLinkDestroy(state))
        return linked
