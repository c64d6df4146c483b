"""Backbones, Fusion-in-Decoder and search."""
