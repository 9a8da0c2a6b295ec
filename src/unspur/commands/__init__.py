"""The steps of each command, one file each."""
