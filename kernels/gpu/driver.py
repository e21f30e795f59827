"""The CUDA driver API, cut down to what the worker needs. All work goes to one stream."""

import ctypes
import uuid
from array import array
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import cuda.bindings.driver as cu  # pyright: ignore[reportMissingImports] - a compiled module without stubs

from ...records.build import TensorMap
from ...records.device import DeviceInfo, Dim3, Limits, Texture
from ...records.errors import InfrastructureError
from ..dtypes import DTYPES

MIN_DRIVER = 13000  # Cubins from a CUDA 13 compiler need a CUDA 13 driver, of any minor version.
STATIC_SHARED_LIMIT = 48 * 1024
PORTABLE_CLUSTER = 8
_TENSOR_MAP_BYTES, _TENSOR_MAP_ALIGNMENT = 128, 64
_ARGUMENT_ALIGNMENT = 16
_PITCH_BYTES = 512  # What cudaMallocPitch rounds a row up to.

Handle = Any


class DriverError(Exception):
    """A call to the driver failed, with the status of this name."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


class Arguments:
    """These are a kernel's arguments as the driver takes them: an array of pointers to their bytes."""

    def __init__(self, data: bytes, offsets: Sequence[int]) -> None:
        """Each argument starts at its offset in `data`."""
        self._data = array("B", data)
        start = self._data.buffer_info()[0]
        self._pointers = array("Q", [start + offset for offset in offsets])
        self.address = self._pointers.buffer_info()[0] if offsets else 0

    @classmethod
    def of(cls, values: Sequence[bytes]) -> "Arguments":
        padded = [value + bytes(-len(value) % _ARGUMENT_ALIGNMENT) for value in values]
        return cls(b"".join(padded), list(accumulate(map(len, padded), initial=0))[:-1])


def _ok(result: tuple) -> Handle:
    if result[0] == cu.CUresult.CUDA_ERROR_ASSERT:
        cu.cuCtxSynchronize()  # It fails too, but it is where the driver promises to print the assertion.
    if result[0] != cu.CUresult.CUDA_SUCCESS:
        raise DriverError(getattr(result[0], "name", str(result[0])))
    return result[1] if len(result) == 2 else result[1:]


def nvml_uuid(name: str, raw: bytes) -> str:
    """As NVML and CUDA_VISIBLE_DEVICES spell it. A MIG instance has its own, and a name like `H100 MIG 1g.10gb`."""
    return f"{'MIG' if 'MIG' in name.split() else 'GPU'}-{uuid.UUID(bytes=raw)}"


class Driver:
    """The driver is the worker's only way to the card. Call `probe`, then `open`, then the rest."""

    def probe(self) -> DeviceInfo:
        """Needs no context."""
        try:
            _ok(cu.cuInit(0))
        except DriverError as error:
            if error.name == "CUDA_ERROR_NO_DEVICE":
                raise InfrastructureError("no GPU is visible", "check nvidia-smi and CUDA_VISIBLE_DEVICES") from None
            fix = "check that nvidia-smi works; a reboot often mends a driver that was upgraded"
            raise InfrastructureError(f"the NVIDIA driver does not start ({error.name})", fix) from None
        except Exception:  # The bindings raise another type in each version when libcuda is absent.
            fix = "run on a machine with an NVIDIA GPU and driver 580 or later"
            raise InfrastructureError("no GPU: this machine has no NVIDIA driver", fix) from None
        version = _ok(cu.cuDriverGetVersion())
        cuda = f"CUDA {version // 1000}.{version % 1000 // 10}"
        if version < MIN_DRIVER:
            raise InfrastructureError(f"the NVIDIA driver is too old ({cuda})", "install driver 580 or later")
        self._device = device = _ok(cu.cuDeviceGet(0))

        def attribute(name: str) -> int:
            return _ok(cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device))

        name = _ok(cu.cuDeviceGetName(256, device)).partition(b"\0")[0].decode()
        return DeviceInfo(
            name=name,
            uuid=nvml_uuid(name, bytes(_ok(cu.cuDeviceGetUuid(device)).bytes)),
            driver=cuda,
            limits=Limits(
                arch=f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}",
                sm_count=attribute("MULTIPROCESSOR_COUNT"),
                shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            ),
            memory_bytes=_ok(cu.cuDeviceTotalMem(device)),
            l2_bytes=attribute("L2_CACHE_SIZE"),
            has_watchdog=bool(attribute("KERNEL_EXEC_TIMEOUT")),
        )

    def open(self) -> None:
        _ok(cu.cuCtxSetCurrent(_ok(cu.cuDevicePrimaryCtxRetain(self._device))))
        self._stream = _ok(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value))

    def allocate(self, size: int) -> int:
        return int(_ok(cu.cuMemAlloc(size)))

    def free(self, address: int) -> None:
        _ok(cu.cuMemFree(address))

    def allocate_mapped(self, size: int) -> tuple[int, int]:
        """Host memory that a running kernel can read: its address here, and there."""
        host = int(_ok(cu.cuMemHostAlloc(size, cu.CU_MEMHOSTALLOC_DEVICEMAP)))
        return host, int(_ok(cu.cuMemHostGetDevicePointer(host, 0)))

    def upload(self, address: int, host: int, size: int) -> None:
        _ok(cu.cuMemcpyHtoDAsync(address, host, size, self._stream))
        _ok(cu.cuStreamSynchronize(self._stream))

    def download(self, host: int, address: int, size: int) -> None:
        """Blocks for as long as the stream does, so first wait for the user's kernel with a limit."""
        _ok(cu.cuMemcpyDtoHAsync(host, address, size, self._stream))
        _ok(cu.cuStreamSynchronize(self._stream))

    def copy(self, target: int, source: int, size: int) -> None:
        _ok(cu.cuMemcpyDtoDAsync(target, source, size, self._stream))

    def set_bytes(self, address: int, byte: int, count: int) -> None:
        _ok(cu.cuMemsetD8Async(address, byte, count, self._stream))

    def set_words(self, address: int, word: int, count: int) -> None:
        _ok(cu.cuMemsetD32Async(address, word, count, self._stream))

    def load(self, cubin: bytes) -> Handle:
        return _ok(cu.cuModuleLoadData(cubin))

    def unload(self, module: Handle) -> None:
        _ok(cu.cuModuleUnload(module))

    def function(self, module: Handle, name: str) -> Handle:
        return _ok(cu.cuModuleGetFunction(module, name.encode()))

    def allow_shared(self, function: Handle, dynamic_bytes: int) -> None:
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _ok(cu.cuFuncSetAttribute(function, limit, dynamic_bytes))

    def allow_large_clusters(self, function: Handle) -> None:
        allowed = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
        _ok(cu.cuFuncSetAttribute(function, allowed, 1))

    def symbol(self, module: Handle, name: str) -> tuple[int, int]:
        """Its address and its size."""
        address, size = _ok(cu.cuModuleGetGlobal(module, name.encode()))
        return int(address), size

    def tensor_map(self, layout: TensorMap, address: int) -> bytes:
        """By ctypes: the driver writes to an address that must divide by 64, which the bindings do not see to."""
        room = ctypes.create_string_buffer(_TENSOR_MAP_BYTES + _TENSOR_MAP_ALIGNMENT)
        start = ctypes.addressof(room) + -ctypes.addressof(room) % _TENSOR_MAP_ALIGNMENT
        wide, narrow = (kind * len(layout.sizes) for kind in (ctypes.c_uint64, ctypes.c_uint32))
        status = ctypes.CDLL("libcuda.so.1").cuTensorMapEncodeTiled(
            ctypes.c_void_p(start),
            layout.data_type,
            len(layout.sizes),
            ctypes.c_void_p(address),
            wide(*layout.sizes),
            wide(*layout.strides),
            narrow(*layout.box),
            narrow(*layout.steps),
            layout.interleave,
            layout.swizzle,
            layout.l2_promotion,
            layout.fill,
        )
        _ok((cu.CUresult(status),))
        return ctypes.string_at(start, _TENSOR_MAP_BYTES)

    def allocate_array(self, texture: Texture, for_surfaces: bool) -> Handle:
        described = cu.CUDA_ARRAY3D_DESCRIPTOR()
        described.Width, described.Height, described.Depth = _extent(texture)
        described.Format, described.NumChannels = _format(texture), texture.channels
        layered = cu.CUDA_ARRAY3D_LAYERED if texture.layered else 0
        described.Flags = layered | (cu.CUDA_ARRAY3D_SURFACE_LDST if for_surfaces else 0)
        return _ok(cu.cuArray3DCreate(described))

    def free_array(self, texels: Handle) -> None:
        _ok(cu.cuArrayDestroy(texels))

    def copy_texels(self, texture: Texture, texels: Handle, address: int, back: bool = False) -> None:
        """From the packed rows at `address` into an array or into pitched memory, or with `back` the other way."""
        copy, (packed, other) = cu.CUDA_MEMCPY3D(), ("dst", "src") if back else ("src", "dst")
        _, height, depth = (max(1, size) for size in _extent(texture))
        copy.WidthInBytes, copy.Height, copy.Depth = row_bytes(texture), height, depth
        places = {packed: (address, row_bytes(texture))}
        if texture.memory == "array":
            setattr(copy, f"{other}MemoryType", cu.CUmemorytype.CU_MEMORYTYPE_ARRAY)
            setattr(copy, f"{other}Array", texels)
        else:
            places[other] = texels, pitch_bytes(texture)
        for side, (start, pitch) in places.items():
            keys = {
                "MemoryType": cu.CUmemorytype.CU_MEMORYTYPE_DEVICE,
                "Device": start,
                "Pitch": pitch,
                "Height": height,
            }
            for key, value in keys.items():
                setattr(copy, side + key, value)
        _ok(cu.cuMemcpy3DAsync(copy, self._stream))

    def create_texture(self, texture: Texture, texels: Handle) -> int:
        """The handle of a texture object or of a surface object. `texels` is an array, or else an address."""
        resource, kinds = cu.CUDA_RESOURCE_DESC(), cu.CUresourcetype
        if texture.memory == "array":
            resource.resType, resource.res.array.hArray = kinds.CU_RESOURCE_TYPE_ARRAY, texels
        elif texture.memory == "linear":
            resource.resType, flat = kinds.CU_RESOURCE_TYPE_LINEAR, resource.res.linear
            flat.devPtr, flat.format, flat.numChannels = texels, _format(texture), texture.channels
            flat.sizeInBytes = row_bytes(texture)
        else:
            resource.resType, rows = kinds.CU_RESOURCE_TYPE_PITCH2D, resource.res.pitch2D
            rows.devPtr, rows.format, rows.numChannels = texels, _format(texture), texture.channels
            rows.width, rows.height, rows.pitchInBytes = *texture.sizes, pitch_bytes(texture)
        if texture.is_surface:
            return int(_ok(cu.cuSurfObjectCreate(resource)))
        sampling = cu.CUDA_TEXTURE_DESC()
        sampling.addressMode = [getattr(cu.CUaddress_mode, f"CU_TR_ADDRESS_MODE_{texture.address.upper()}")] * 3
        sampling.filterMode = getattr(cu.CUfilter_mode, f"CU_TR_FILTER_MODE_{texture.filter.upper()}")
        is_integer = DTYPES[texture.dtype].kind != "float" and not texture.normalized_values
        coordinates = cu.CU_TRSF_NORMALIZED_COORDINATES if texture.normalized_coordinates else 0
        sampling.flags = coordinates | (cu.CU_TRSF_READ_AS_INTEGER if is_integer else 0)
        return int(_ok(cu.cuTexObjectCreate(resource, sampling, None)))

    def destroy_texture(self, texture: Texture, handle: int) -> None:
        _ok(cu.cuSurfObjectDestroy(handle) if texture.is_surface else cu.cuTexObjectDestroy(handle))

    def launch(
        self,
        function: Handle,
        grid: Dim3,
        block: Dim3,
        shared_bytes: int,
        arguments: Arguments,
        cluster: Dim3 | None = None,
        cooperative: bool = False,
    ) -> None:
        if cluster is None:
            given = function, *grid, *block, shared_bytes, self._stream, arguments.address
            _ok(cu.cuLaunchCooperativeKernel(*given) if cooperative else cu.cuLaunchKernel(*given, 0))
            return
        attribute, together, config = cu.CUlaunchAttribute(), cu.CUlaunchAttribute(), cu.CUlaunchConfig()
        together.id, together.value.cooperative = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1
        attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z = cluster
        config.gridDimX, config.gridDimY, config.gridDimZ = grid
        config.blockDimX, config.blockDimY, config.blockDimZ = block
        config.sharedMemBytes, config.hStream = shared_bytes, self._stream
        config.attrs, config.numAttrs = ([attribute, together], 2) if cooperative else ([attribute], 1)
        _ok(cu.cuLaunchKernelEx(config, function, arguments.address, 0))

    def event(self) -> Handle:
        return _ok(cu.cuEventCreate(0))

    def record(self, event: Handle) -> None:
        _ok(cu.cuEventRecord(event, self._stream))

    def elapsed_ms(self, start: Handle, end: Handle) -> float:
        return _ok(cu.cuEventElapsedTime(start, end))

    def reached(self, event: Handle = None) -> bool:
        """Whether the stream has come to the event, or with none to its end."""
        result = cu.cuStreamQuery(self._stream) if event is None else cu.cuEventQuery(event)
        if result[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
            return False
        _ok(result)
        return True


def row_bytes(texture: Texture) -> int:
    return texture.sizes[0] * texture.channels * DTYPES[texture.dtype].size


def pitch_bytes(texture: Texture) -> int:
    return -(-row_bytes(texture) // _PITCH_BYTES) * _PITCH_BYTES


def _extent(texture: Texture) -> Dim3:
    """An axis that it lacks is 0. Layers are always the depth, also of an array with no height."""
    width, height, depth = (*texture.sizes, 0, 0)[:3]
    return (width, 0, height) if texture.layered and not depth else (width, height, depth)


def _format(texture: Texture) -> Handle:
    dtype = DTYPES[texture.dtype]
    whole = f"{'SIGNED' if dtype.kind == 'int' else 'UNSIGNED'}_INT{8 * dtype.size}"
    return getattr(cu.CUarray_format, "CU_AD_FORMAT_" + {"float32": "FLOAT", "float16": "HALF"}.get(dtype.name, whole))
