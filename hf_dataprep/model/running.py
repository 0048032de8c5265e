"""Making a model ready for forward passes: its device, its dtype, and the longest text that it takes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from hf_dataprep.errors import DataprepError


def context_length(model: PreTrainedModel) -> int | None:
    return context_in(model.config)


def context_in(config: PreTrainedConfig) -> int | None:
    length = getattr(config.get_text_config(), "max_position_embeddings", None)
    return length if isinstance(length, int) and length > 0 else None


def _choose_device(name: str | None) -> torch.device:
    """The one that is named, or else a GPU if there is one."""
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        torch.ones(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError):  # which of them depends on how torch was built
        raise DataprepError(f"torch cannot use the device {name!r} here. Leave `device` out, or give cpu.") from None
    return torch.device(name)


@contextmanager
def running(model: PreTrainedModel, device_name: str | None, dtype: torch.dtype | None = None) -> Iterator[None]:
    """Make the model ready for forward passes. Afterwards it has its own device, dtype and mode again.

    Unless a device is named, a model that is already on a GPU, or is spread over several devices, stays there.
    Unless `dtype` is given, it runs in its own wherever the device has that.
    """
    home = model.device
    is_spread = len({parameter.device for parameter in model.parameters()}) > 1
    stays = is_spread or (device_name is None and home.type != "cpu")
    device = home if stays else _choose_device(device_name)
    modes = [(module, module.training) for module in model.modules()]
    if dtype is None and _is_slow(model.dtype, device):
        dtype = torch.float32
    try:
        model.eval()
        with _cast(model, dtype):
            if device != home:
                model.to(device)
            yield
    except torch.OutOfMemoryError:
        raise DataprepError(f'The model does not fit in the memory of {device}. Use `device="cpu"`.') from None
    finally:
        if device != home:
            model.to(home)
        for module, was_training in modes:
            module.training = was_training


@contextmanager
def _cast(model: PreTrainedModel, dtype: torch.dtype | None) -> Iterator[None]:
    """Cast what loading the model in `dtype` would. A quantised model's kernels need the dtypes that it has."""
    is_wanted = dtype is not None and not getattr(model, "is_quantized", False)
    stored = model.state_dict(keep_vars=True).values() if is_wanted else []
    tensors = {tensor for tensor in stored if isinstance(tensor, Tensor) and tensor.is_floating_point()}
    own_dtypes = {tensor: tensor.dtype for tensor in tensors if tensor.dtype != dtype}
    # Narrowing a tensor that was widened gives back the very same bits. Only the others have to be kept.
    kept = {tensor: tensor.data for tensor in own_dtypes if dtype != torch.float32 or tensor.dtype == torch.float64}
    try:
        for tensor in own_dtypes:
            tensor.data = tensor.data.to(dtype)
        yield
    finally:
        for tensor, own_dtype in own_dtypes.items():
            tensor.data = kept.get(tensor, tensor.data).to(tensor.device, own_dtype)


def _is_slow(dtype: torch.dtype, device: torch.device) -> bool:
    """Most processors only emulate half precision."""
    if device.type != "cpu":
        return False
    if dtype == torch.bfloat16:
        return not cpu_has_bfloat16()
    return dtype == torch.float16


def cpu_has_bfloat16() -> bool:
    # Older releases of torch do not tell.
    capabilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(capabilities.get("avx512_bf16"))
