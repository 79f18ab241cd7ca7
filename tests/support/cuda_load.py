"""Holds MIB on the first GPU and keeps it busy, until killed. It needs only the driver."""

import sys
from ctypes import CDLL, byref, c_int, c_size_t, c_uint64, c_void_p

cuda = CDLL("libcuda.so.1")
size = c_size_t(int(sys.argv[1]) << 20)
device = c_int()
context = c_void_p()
memory = c_uint64()
assert not cuda.cuInit(0)
assert not cuda.cuDeviceGet(byref(device), 0)
assert not cuda.cuCtxCreate_v2(byref(context), 0, device)
assert not cuda.cuMemAlloc_v2(byref(memory), size)
while True:
    assert not cuda.cuMemsetD8_v2(memory, 1, size)
