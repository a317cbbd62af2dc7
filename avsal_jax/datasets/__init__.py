"""tfds builders and grain batches.

A dataset is a folder here with a `description.py` (where its files are, how to read its gaze, its
splits) and a builder module of a few lines, which is where `tfds build` looks.
"""
