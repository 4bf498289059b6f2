"""Built programs as files, and back. docs/shipping.md describes the format."""
