"""Datasets as users have them. Each format lists records, and one writer checks them and makes shards."""
