"""From flags, TOML or bare files to a declaration."""
