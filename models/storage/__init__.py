"""The model folder: `add_version` writes a version, and `load_version` opens one."""
