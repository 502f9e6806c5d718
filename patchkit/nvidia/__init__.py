"""NVIDIA cubins and SASS."""
