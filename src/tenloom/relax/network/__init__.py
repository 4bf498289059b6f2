"""The passes that `relax.build` adds for whole networks. See docs/networks.md."""
