import contextlib

import keras
import pytest


@pytest.fixture(autouse=True)
def readable_tensors():
    """NumPy cannot read a tensor of PyTorch's for which a gradient is being recorded."""
    context = contextlib.nullcontext()
    if keras.backend.backend() == "torch":
        import torch

        context = torch.no_grad()
    with context:
        yield
