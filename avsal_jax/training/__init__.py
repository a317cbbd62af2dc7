"""The losses, the pmap step and the loop around it."""
