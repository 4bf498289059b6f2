"""The text form, which `script` reads back."""
