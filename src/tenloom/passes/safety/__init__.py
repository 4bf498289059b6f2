"""Passes that prove, check or refuse what could go out of range or race."""
