"""What `torch.save` writes."""

from datapipes.formats.torch_files.format import TorchFormat

__all__ = ["TorchFormat"]
