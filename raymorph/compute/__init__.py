"""Devices, fast layers and CUDA graphs. Every use of a private part of PyTorch is in this package."""
