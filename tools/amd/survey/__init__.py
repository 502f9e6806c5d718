"""The AMD figures in docs/amd-evidence.md. The tests run the same checks on fewer inputs."""
