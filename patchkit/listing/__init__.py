"""Listings: a whole file's code as text that people can edit. docs/listings.md has the format."""
