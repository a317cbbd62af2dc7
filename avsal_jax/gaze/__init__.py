"""Gaze files to one table (`reading.read_gaze`), and that table to points for each frame."""
