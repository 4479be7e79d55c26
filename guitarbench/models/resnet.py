"""ResNet-18 and -34 (He et al., 2016) without their classifier, under timm's parameter names."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from guitarbench.errors import GuitarbenchError

BLOCK_COUNTS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}
OUT_CHANNELS, STRIDE = 512, 32


class BasicBlock(nn.Module):
    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        stride = channels // in_channels
        self.conv1 = nn.Conv2d(in_channels, channels, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv2, self.bn2 = nn.Conv2d(channels, channels, 3, 1, 1, bias=False), nn.BatchNorm2d(channels)
        self.downsample = nn.Sequential()
        if stride > 1:
            shortcut = nn.Conv2d(in_channels, channels, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(channels))

    def forward(self, image: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(image)).relu_())) + self.downsample(image)).relu_()


class ResNet(nn.Sequential):
    def __init__(self, name: str, channels: int) -> None:
        super().__init__()
        self.name, self.channels = name, channels
        self.conv1, self.bn1 = nn.Conv2d(channels, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.act1, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        for stage, count in enumerate(BLOCK_COUNTS[name]):
            width = 64 << stage
            blocks = [BasicBlock(max(64, width // 2), width), *(BasicBlock(width, width) for _ in range(count - 1))]
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))

    def load_imagenet(self, file: str | None) -> None:
        """Load weights from the safetensors `file`, or from the Hugging Face hub if it is None."""
        path = Path(file).expanduser() if file else self._download_weights()
        try:
            weights = {name: value for name, value in load_file(path).items() if not name.startswith("fc.")}
            # As timm does for fewer channels than the three colours.
            weights["conv1.weight"] = weights["conv1.weight"][:, : self.channels] * (3 / self.channels)
            self.load_state_dict(weights)
        except (OSError, SafetensorError, KeyError, RuntimeError) as error:
            raise GuitarbenchError(f"{path} is not timm's {self.name} as safetensors. Pass that file.") from error

    def _download_weights(self) -> Path:
        repository = f"timm/{self.name}.a1_in1k"
        try:
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download(repository, "model.safetensors"))
        except Exception as error:  # The hub's client raises its own errors, and those of its HTTP library.
            raise GuitarbenchError(
                f"The ImageNet weights {repository} could not be downloaded ({type(error).__name__}). Download "
                "model.safetensors from huggingface.co, and pass `overrides='options.pretrained=FILE'`."
            ) from error
