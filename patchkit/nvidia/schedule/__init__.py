"""Control words for edited code. docs/scheduling.md gives the reason for each rule."""
