"""The commands of `jagrank`."""
