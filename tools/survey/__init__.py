"""Measures patchkit against NVIDIA's tools and libraries. The tests run the same checks on less."""
