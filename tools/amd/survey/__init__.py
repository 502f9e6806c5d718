"""The AMD figures in docs/evidence.md. The tests run the same checks on fewer inputs."""
