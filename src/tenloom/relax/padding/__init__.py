"""Computing only the real positions of a padded batch. See docs/padding.md."""
