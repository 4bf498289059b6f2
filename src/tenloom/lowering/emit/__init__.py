"""The statements and the storage that go into the inferred loops."""
