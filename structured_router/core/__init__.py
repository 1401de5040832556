"""The rules of the loop, with no I/O: what happens next, and what needs approval."""
