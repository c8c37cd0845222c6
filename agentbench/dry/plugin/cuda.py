"""A pretend NVIDIA GPU."""

from vllm.platforms.cuda import CudaPlatformBase

from .platform import Answers


class DryCuda(Answers, CudaPlatformBase):
    pass
