"""Scoring maps against recorded gaze, beside baselines, and reporting the result."""
