"""What each command adds to its job: flags that Python has no use for, saving, and printing."""
