"""What learns: detectors, adaptation methods and their training loop, in plain PyTorch."""
