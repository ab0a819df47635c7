"""torch.cuda on an emulated machine. `torch.cuda.device` and `torch.cuda.stream` are torch's own."""

import functools
import weakref

import torch
from torch.utils._pytree import tree_leaves, tree_map

FACTORIES = ("empty", "zeros", "ones", "full", "arange", "tensor", "as_tensor")
WAITING = ("cpu", "tolist", "item", "equal", "__bool__", "__int__", "__float__", "__index__")
_to, _plain = torch.Tensor.to, torch._C.DisableTorchFunctionSubclass


def _address(tensor):
    with _plain():
        return tensor.untyped_storage().data_ptr()


class CudaTensor(torch.Tensor):
    """A tensor in an emulated GPU's memory."""

    torch = None  # the EmulatedTorch in use
    is_cuda, is_cpu = True, False
    __cuda_array_interface__ = None

    @property
    def device(self):
        return torch.device("cuda", self.index)

    def __dlpack_device__(self):
        return 2, self.index

    def __array__(self, *args, **kwargs):
        raise TypeError(f"can't convert {self.device} device type tensor to numpy")

    numpy = __array__

    def __repr__(self):
        return f"tensor({self.tolist()}, device='{self.device}')"

    def pin_memory(self):
        raise RuntimeError("cannot pin a CUDA tensor: only dense CPU tensors can be pinned")

    def record_stream(self, stream):
        self.torch.machine.blocks[_address(self)].recorded.add(stream)

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return cls.torch.apply(function, args, kwargs or {})


def _marked(tensor, index):
    with _plain():
        tensor = tensor.as_subclass(CudaTensor)
    tensor.index = index
    return tensor


class EmulatedTorch:
    def __init__(self, machine):
        self.machine = machine

    def install(self, patch):
        machine, cuda = self.machine, torch.cuda
        patch(CudaTensor, "torch", self)
        patch(cuda, "is_available", lambda: True)
        patch(cuda, "is_initialized", lambda: machine.torch_started)
        patch(cuda, "device_count", lambda: machine.gpus)
        patch(cuda, "get_device_name", lambda device=None: "Emulated GPU")
        patch(cuda, "synchronize", self.synchronize)
        patch(cuda, "Stream", lambda device=None: machine.new_stream(self.index(device)))
        for name in ("current_device", "set_device", "current_stream", "set_stream"):
            patch(cuda, name, getattr(self, name))
        patch(cuda, "_exchange_device", self.exchange_device)
        patch(cuda, "_maybe_exchange_device", self.maybe_exchange_device)
        patch(torch._C, "_cuda_hasPrimaryContext", machine.contexts.__contains__)
        patch(torch.Tensor, "to", lambda tensor, *args, **kwargs: self.to(tensor, *args, **kwargs))
        for name in FACTORIES:
            patch(torch, name, functools.partial(self.make, getattr(torch, name)))

    # The next five follow c10/cuda/CUDAFunctions.cpp and torch/csrc/cuda/Module.cpp.

    def current_device(self):
        self.machine.torch_started, deferred = True, self.machine.thread.deferred
        return self.machine.device() if deferred is None else deferred

    def set_device(self, device):
        self.machine.select(self.index(device))
        self.machine.thread.deferred = None

    def exchange_device(self, index):
        before = self.current_device()
        if index != before or self.machine.thread.deferred is not None:
            self.set_device(index)
        return before

    def maybe_exchange_device(self, index):
        before = self.machine.device()
        if index != before and index in self.machine.contexts:
            self.machine.select(index)
        elif index != before:
            self.machine.thread.deferred = index
        return before

    def set_stream(self, stream):
        if stream.index != self.current_device():
            self.set_device(stream.index)
        self.machine.thread.torch_streams[stream.index] = stream

    def index(self, device):
        current = self.current_device()
        index = device if device is None or isinstance(device, int) else torch.device(device).index
        return current if index is None else index

    def current_stream(self, device=None):
        index = self.index(device)
        return self.machine.thread.torch_streams.get(index) or self.machine.stream(index)

    def synchronize(self, device=None):
        for stream in list(self.machine.streams.values()):
            if stream.index == self.index(device):
                stream.synchronize()

    def on_device(self, like, device, *, fill=True):
        stream = self.current_stream(device)
        with _plain():
            size = like.numel() * like.element_size()
            memory = torch.from_numpy(self.machine.allocate(size or 8, stream, "torch"))
            tensor = memory.view(like.dtype)[: like.numel()].view(like.shape)
            if fill:
                self.machine.access(stream, writes=[_address(tensor.copy_(like))])
        return _marked(tensor, stream.index)

    def make(self, factory, *args, device=None, pin_memory=False, **kwargs):
        if device is not None and torch.device(device).type == "cuda":
            made = factory(*args, **kwargs)
            if factory.__name__.endswith("tensor"):
                return self.to(made, device)
            return self.on_device(made, device, fill=factory.__name__ != "empty")
        tensor = factory(*args, device=device, **kwargs)
        if pin_memory:
            self.machine.use_device()
            self.machine.pinned.add(_address(tensor))
            weakref.finalize(tensor.untyped_storage(), self.machine.pinned.discard, _address(tensor))
        return tensor

    def to(self, tensor, *args, **kwargs):
        with _plain():
            device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        if device is None or (device.type != "cuda" and not tensor.is_cuda):
            return _to(tensor, *args, **kwargs)
        tensor = _to(tensor, dtype) if dtype else tensor
        if device.type != "cuda":
            return tensor.cpu()
        if tensor.is_cuda:
            return tensor if tensor.index == self.index(device) else self.on_device(tensor.cpu(), device)
        copy = self.on_device(tensor, device)
        self.machine.uploads += 1
        self.machine.spend("byte", tensor.nbytes)
        if not (non_blocking and _address(tensor) in self.machine.pinned):
            self.current_stream(device).synchronize()
        return copy

    def apply(self, function, args, kwargs):
        name = function.__name__
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        inputs = [tensor for tensor in tensors if tensor.is_cuda]
        assert name.endswith("etitem__") or all(t.is_cuda or not t.dim() for t in tensors), "mixed devices"
        stream, addresses = self.current_stream(inputs[0].index), list(map(_address, inputs))
        with _plain():
            result = args[0].clone() if name == "cpu" else function(*args, **kwargs)
        if name in WAITING:
            self.machine.access(stream, addresses)
            stream.synchronize()
            return result
        if name == "__setitem__" or (name.endswith("_") and not name.endswith("__")):
            self.machine.access(stream, addresses, addresses[:1])

        def placed(value):
            if not isinstance(value, torch.Tensor):
                return value
            if _address(value) in addresses:
                return _marked(value, stream.index)
            self.machine.access(stream, addresses)
            return self.on_device(value, stream.index)

        return result if isinstance(result, torch.Size) else tree_map(placed, result)
