"""The parts of `Observer`: what it reads, what it estimates, and its recursion."""
