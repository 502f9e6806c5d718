"""Assembly text that people write: snippets and listings."""
