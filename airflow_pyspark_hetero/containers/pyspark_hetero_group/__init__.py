"""A task group's driver. It is shipped as a package of this name, so its own imports are relative."""
