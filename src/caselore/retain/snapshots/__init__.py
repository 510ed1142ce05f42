"""Snapshots on disk: their manifests, the folder that holds them, and the data inside."""
