"""Shards, sampling and augmentation."""
