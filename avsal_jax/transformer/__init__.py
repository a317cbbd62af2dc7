"""The transformer layer that the video transformer and the frozen encoder share."""
