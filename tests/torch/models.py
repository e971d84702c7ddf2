"""Small models with the structure of torchvision's, and comparisons with PyTorch's own results."""

import torch
from torch import nn


class Bottleneck(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(channels)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        out = self.relu(self.bn1(self.conv1(x)))
        out = self.bn2(self.conv2(out))
        out += x
        return self.relu(out)


class InvertedResidual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Sequential(
            nn.Sequential(
                nn.Conv2d(channels, channels, 3, padding=1, groups=channels),
                nn.BatchNorm2d(channels),
                nn.ReLU6(inplace=True),
            ),
            nn.Conv2d(channels, channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(channels),
        )

    def forward(self, x):
        return x + self.conv(x)


def classifier(*blocks):
    """For inputs of 8 channels. Scales are large enough for ReLU6 to clip."""
    torch.manual_seed(0)
    model = nn.Sequential(
        *(block(8) for block in blocks), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)
    )
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.uniform_(module.weight, 1, 4)
            nn.init.uniform_(module.bias, -1, 1)
    return model.to(memory_format=torch.channels_last)


def images(batch=4, seed=1):
    generator = torch.Generator(torch.empty(0).device).manual_seed(seed)
    values = torch.randn(batch, 8, 6, 6, generator=generator)
    return values.contiguous(memory_format=torch.channels_last)


def step(model, x, autocast=False):
    """The output, and every gradient and buffer after one forward and backward pass."""
    model.zero_grad()
    x = x.clone().requires_grad_()
    with torch.autocast(x.device.type, torch.bfloat16, autocast):
        y = model(x)
    y.float().square().sum().backward()
    gradients = {name: each.grad for name, each in model.named_parameters()}
    return {"y": y.detach(), "dx": x.grad, **gradients, **dict(model.named_buffers())}


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=2e-3, atol=2e-4)
