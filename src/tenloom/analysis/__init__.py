"""Questions that passes ask of loop IR. Nothing here changes a program's meaning."""
