"""Files to model inputs, and video out. `source.probe` and `frames.read_frames` are the way in."""
