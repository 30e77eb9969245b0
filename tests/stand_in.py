"""A stand-in for a GPU. It computes on the CPU, and refuses what a CUDA card or an Apple GPU would get wrong.

Importing this makes it torch's accelerator for the rest of the process, so only child processes do.
"""

from collections import Counter

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten, used = torch.ops.aten, Counter()


class Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


_setup_privateuseone_for_python_backend("standin", Backend())
DEVICE = torch.device("standin", 0)
torch.inference_mode = torch.no_grad  # torch cannot take views of tensors like these in inference mode
torch.accelerator.synchronize = lambda device=None: None
COPIES = aten._to_copy, aten.copy_
INDEXING = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_


class OnDevice(torch.Tensor):
    @staticmethod
    def __new__(cls, held):
        if held.dtype == torch.float64:
            raise TypeError("This device has no float64.")
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        self = torch.Tensor._make_wrapper_subclass(cls, held.shape, dtype=held.dtype, device=DEVICE, **layout)
        self.held = held
        return self

    __torch_function__ = torch._C._disabled_torch_function_impl

    def tolist(self):
        return self.held.tolist()

    def __repr__(self):
        return f"OnDevice({self.held})"

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return run(operation, *args, **kwargs or {})


def check(operation, args, kwargs):
    if operation.overloadpacket in COPIES:
        source = args[operation.overloadpacket is aten.copy_]
        if (kwargs.get("non_blocking") or any(args[2:])) and not isinstance(source, OnDevice):
            raise RuntimeError("A copy that is not waited for may read freed memory, unless that is pinned.")
        return
    if operation.overloadpacket in INDEXING and isinstance(args[0], OnDevice):
        args = args[0], *args[2:]  # indices may be on the CPU
    if any(type(each) is not OnDevice and each.ndim for each in tree_leaves([args, kwargs]) if torch.is_tensor(each)):
        raise RuntimeError(f"{operation} was given tensors on the CPU and on the device.")


def run(operation, *args, **kwargs):
    check(operation, args, kwargs)
    used[operation.overloadpacket.__name__] += 1
    stays = (kwargs.get("device") or DEVICE).type != "cpu"
    given = {id(getattr(each, "held", each)): each for each in tree_leaves([args, kwargs]) if torch.is_tensor(each)}
    args, kwargs = tree_map(lambda each: each.held if isinstance(each, OnDevice) else each, (args, kwargs))
    result = operation(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
    if operation._schema.is_mutable and id(result) in given:
        if (changed := given[id(result)]).shape != result.shape:  # as by `unsqueeze_`
            with torch._C._DisableTorchDispatch():
                changed.data = OnDevice(result)
        return changed
    return tree_map(lambda each: OnDevice(each) if stays and torch.is_tensor(each) else each, result)


library = torch.library.Library("aten", "IMPL")
for maker in (
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.arange.default,
    aten.arange.start,
    aten.arange.start_step,
    aten.eye.default,
):
    library.impl(maker, lambda *args, maker=maker, **kwargs: run(maker, *args, **kwargs), "PrivateUse1")
library.impl(
    "_copy_from", lambda source, target, non_blocking=False: run(aten.copy_.default, target, source), "PrivateUse1"
)
